package services

import (
	"net/netip"
	"time"

	"github.com/miekg/dns"
)

const resolvConfLife = 5 * time.Second

type upstreams struct {
	servers []netip.AddrPort
	read    time.Time
}

// nameServers are those of --dns-upstreams, or else of /etc/resolv.conf. That file may list this
// resolver for the host's own programs, so it is left out, or it would forward to itself.
func (s *Services) nameServers() []netip.AddrPort {
	if len(s.listening.upstreams) > 0 {
		return s.listening.upstreams
	}
	last := s.upstreams.Load()
	if last != nil && time.Since(last.read) < resolvConfLife {
		return last.servers
	}
	next := &upstreams{read: time.Now()}
	own, _, _ := s.own.Get()
	if config, err := dns.ClientConfigFromFile("/etc/resolv.conf"); err == nil {
		for _, text := range config.Servers {
			address, err := netip.ParseAddr(text)
			if server := netip.AddrPortFrom(address, 53); err == nil && server != s.listening.host && server != own.Address {
				next.servers = append(next.servers, server)
			}
		}
	}
	if len(next.servers) == 0 && last != nil {
		// The file is being replaced.
		next.servers = last.servers
	}
	s.upstreams.Store(next)
	return next.servers
}
