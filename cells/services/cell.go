// Package services lets a node's workloads call services by name. It answers their look-ups,
// follows the services that they ask for, and has the agent balance those.
//
//	kvstore ─▶ directory (all names) ─▶ look-up ─▶ services (those in use) ─▶ the agent's file
//	kvstore ─▶ a watch for each service in use ──────▲
package services

import (
	"fmt"
	"net/netip"

	"github.com/cilium/hive/cell"
	"github.com/spf13/pflag"

	"github.com/netreap/netreap/cells/internal/serve"
	"github.com/netreap/netreap/pkg/grant"
	"github.com/netreap/netreap/pkg/store"
)

// Cell provides the *Directory and the *Services.
var Cell = cell.Module(
	"services",
	"Answers DNS and has the agent balance the services in use",

	cell.Config(Config{DNSPort: 53, DNSHostAddress: "127.0.0.153:53", CNIDNSFile: grant.DefaultDNSFile}),
	cell.Provide(newDirectory, newServices),
	cell.Invoke(func(*Services) {}),
)

// Config says where the resolver listens, and whom it asks.
type Config struct {
	DNSPort        uint16
	DNSHostAddress string
	DNSUpstreams   []string
	CNIDNSFile     string
}

// Flags implements cell.Flagger.
func (c Config) Flags(flags *pflag.FlagSet) {
	flags.Uint16("dns-port", c.DNSPort, "with --services, the port on cilium_host where workloads' look-ups arrive; policies must allow that port")
	flags.String("dns-host-address", c.DNSHostAddress, `with --services, a loopback address where the node's own programs can look up instances; or "off"`)
	flags.StringSlice("dns-upstreams", c.DNSUpstreams, "with --services, the name servers for outside names, as IP or IP:PORT (default: those in /etc/resolv.conf)")
	flags.String("cni-dns-file", c.CNIDNSFile, "the file by which netreap-cni knows that tasks are to get this node's resolver")
}

// listening is the Config, checked.
type listening struct {
	// host is unset if it is off.
	host      netip.AddrPort
	upstreams []netip.AddrPort
}

func (c Config) parse() (l listening, err error) {
	if c.DNSPort == 0 {
		return l, fmt.Errorf("%w: --dns-port 0: use 1 to 65535", store.ErrSettings)
	}
	if !serve.Off(c.DNSHostAddress) {
		if l.host, err = netip.ParseAddrPort(c.DNSHostAddress); err != nil || !l.host.Addr().IsLoopback() {
			return l, fmt.Errorf(`%w: --dns-host-address %q: use a loopback IP:PORT, or "off"`, store.ErrSettings, c.DNSHostAddress)
		}
	}
	for _, text := range c.DNSUpstreams {
		server, err := netip.ParseAddrPort(text)
		if address, errPlain := netip.ParseAddr(text); errPlain == nil {
			server, err = netip.AddrPortFrom(address, 53), nil
		}
		if err != nil {
			return l, fmt.Errorf("%w: --dns-upstreams %q: use IP or IP:PORT", store.ErrSettings, text)
		}
		l.upstreams = append(l.upstreams, server)
	}
	return l, nil
}
