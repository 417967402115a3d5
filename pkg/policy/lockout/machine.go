package lockout

import (
	"context"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/netreap/netreap/pkg/policy"
)

// AskTimeout bounds each question of a survey, which holds up the node's next change.
const AskTimeout = 1500 * time.Millisecond

// Machine is the Network of a process in the node's network namespace.
type Machine struct {
	// Devices are those that the host firewall watches.
	Devices []string
	// NodesByCIDR is the agent's --policy-cidr-match-mode=nodes.
	NodesByCIDR bool
	// Labels are those of the identity that the agent gives an address, or none if it does not know the address.
	Labels func(context.Context, netip.Addr) []string
}

// Resolve implements Network.
func (Machine) Resolve(ctx context.Context, host string) ([]netip.Addr, bool, error) {
	ctx, cancel := context.WithTimeout(ctx, AskTimeout)
	defer cancel()
	var asked atomic.Bool
	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		asked.Store(true)
		return new(net.Dialer).DialContext(ctx, network, address)
	}}
	addrs, err := resolver.LookupNetIP(ctx, "ip", host)
	for i := range addrs {
		addrs[i] = addrs[i].Unmap()
	}
	return addrs, asked.Load(), err
}

// NameServers implements Network. Behind a resolver on the node, it knows only those of systemd-resolved.
func (m Machine) NameServers() []netip.Addr {
	for _, file := range []string{"/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"} {
		text, _ := os.ReadFile(file) // A missing file names no server.
		if servers := nameServersIn(string(text)); len(servers) > 0 && !slices.ContainsFunc(servers, m.IsLocal) {
			return servers
		}
	}
	return nil
}

func nameServersIn(resolvConf string) (servers []netip.Addr) {
	for line := range strings.Lines(resolvConf) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == "nameserver" {
			if addr, err := netip.ParseAddr(fields[1]); err == nil {
				servers = append(servers, addr)
			}
		}
	}
	return servers
}

// IsLocal implements Network.
func (Machine) IsLocal(addr netip.Addr) bool {
	return addr.IsLoopback() || addr.IsUnspecified() || deviceWith(addr) != ""
}

// CIDRsMatchNodes implements Network.
func (m Machine) CIDRsMatchNodes() bool { return m.NodesByCIDR }

// Way implements Network.
func (m Machine) Way(ctx context.Context, addr netip.Addr) Way {
	way := Way{Connection: policy.Connection{Addr: addr, Labels: m.Labels(ctx, addr)}}
	if len(way.Labels) == 0 {
		way.Labels = []string{policy.LabelWorld}
	}
	way.ByCIDR = way.InWorld() || m.NodesByCIDR && slices.Contains(way.Labels, policy.LabelRemoteNode)
	// Connecting a UDP socket picks the route, and sends nothing.
	if conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, 9))); err == nil {
		device := deviceWith(conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap())
		// An address on the loopback device says nothing of where packets leave.
		way.Unfiltered = !slices.Contains(m.Devices, device) && !slices.Contains([]string{"", "lo", "cilium_host"}, device)
		_ = conn.Close()
	}
	return way
}

// deviceWith names the device that has the address, or is empty.
func deviceWith(addr netip.Addr) string {
	devices, _ := net.Interfaces() // With an error, no address counts as the node's.
	for _, device := range devices {
		if strings.HasPrefix(device.Name, "lxc") {
			// Skip the workloads' devices: they are many, have no address, and each call of Addrs makes the kernel list all addresses.
			continue
		}
		own, _ := device.Addrs()
		if slices.ContainsFunc(own, func(a net.Addr) bool {
			prefix, err := netip.ParsePrefix(a.String())
			return err == nil && prefix.Addr() == addr
		}) {
			return device.Name
		}
	}
	return ""
}
