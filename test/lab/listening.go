//go:build linux

package lab

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
)

// listeningAddr returns an allocation's address once its workload listens. It
// asks the kernel, since Nomad's record is stale for a while after a reboot,
// and it sends no packet, since a policy may drop it.
func listeningAddr(ns Netns) (addr netip.Addr, err error) {
	err = ns.Do(func() error {
		sockets, err := os.ReadFile("/proc/thread-self/net/tcp")
		if err != nil {
			return err
		}
		for _, port := range Ports {
			if !strings.Contains(string(sockets), fmt.Sprintf(" 00000000:%04X ", port)) {
				return fmt.Errorf("nothing listens on port %d", port)
			}
		}
		addrs, err := net.InterfaceAddrs()
		for _, a := range addrs {
			if prefix, err := netip.ParsePrefix(a.String()); err == nil && prefix.Addr().Is4() && !prefix.Addr().IsLoopback() {
				addr = prefix.Addr()
				return nil
			}
		}
		return errors.Join(err, errors.New("it has no address"))
	})
	return addr, err
}
