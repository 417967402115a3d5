package agent

import (
	"context"
	"net/netip"
	"slices"
	"time"
)

// FirstWithServices is the first minor version that takes services from a file.
const FirstWithServices = 18

// Balancer is an agent's settings for taking services from a file.
type Balancer struct {
	// File is its --lb-state-file, in its own mount namespace.
	File string
	// Interval is how long that must stay unchanged before the agent reads it.
	Interval time.Duration
}

// Frontend is an address that the agent balances, for one protocol.
type Frontend struct {
	Address  netip.AddrPort
	Protocol string
}

// Frontends gives the backends that get new connections, sorted, for each frontend that the datapath has.
func (c *Client) Frontends(ctx context.Context) (map[Frontend][]netip.AddrPort, error) {
	type place struct {
		IP       string `json:"ip"`
		Port     uint16 `json:"port"`
		Protocol string `json:"protocol"`
		State    string `json:"state"`
	}
	services, err := get[[]struct {
		Spec struct {
			ID       int     `json:"id"`
			Frontend place   `json:"frontend-address"`
			Backends []place `json:"backend-addresses"`
		} `json:"spec"`
	}](ctx, c, "/service")
	address := func(p place) netip.AddrPort {
		ip, _ := netip.ParseAddr(p.IP) // An address in another cluster has a suffix and does not parse, but is never netreap's.
		return netip.AddrPortFrom(ip, p.Port)
	}
	frontends := make(map[Frontend][]netip.AddrPort, len(services))
	for _, service := range services {
		// The agent lists a frontend as soon as it has read the file, and numbers it when the datapath has it.
		if service.Spec.ID == 0 {
			continue
		}
		var active []netip.AddrPort
		for _, backend := range service.Spec.Backends {
			if backend.State == "active" {
				active = append(active, address(backend))
			}
		}
		slices.SortFunc(active, netip.AddrPort.Compare)
		frontends[Frontend{address(service.Spec.Frontend), service.Spec.Frontend.Protocol}] = active
	}
	return frontends, err
}
