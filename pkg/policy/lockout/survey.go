package lockout

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"github.com/netreap/netreap/pkg/policy"
)

// Service is a store, or Nomad. Its addresses are "host:port".
type Service struct {
	Name string
	// Entrances are where this node connects to it. One that is reached through a socket has none.
	Entrances []string
	// Members lists where its servers reach each other.
	Members func(context.Context) ([]string, error)
	// Relayed says that an agent on the node passes requests on to the members, as Consul's does.
	Relayed bool
	// ClientPort is the members' usual port. It is set only if the node connects to the members itself, whatever the entrance.
	ClientPort uint16
}

// Network is what a survey asks of the node.
type Network interface {
	// Resolve returns a host's addresses, and whether it had to ask a name server.
	Resolve(ctx context.Context, host string) (addrs []netip.Addr, byDNS bool, err error)
	// NameServers lists the name servers that this node asks, directly or through a resolver on it.
	NameServers() []netip.Addr
	IsLocal(netip.Addr) bool
	// Way describes a peer. It leaves the port and the direction out.
	Way(context.Context, netip.Addr) Way
	CIDRsMatchNodes() bool
}

// Known is the last answer to each question of a survey, which stands in while
// the node gets none, as when it is cut off. Its JSON is a stored format.
type Known struct {
	Members   map[string][]string     `json:"members,omitempty"`
	Addresses map[string][]netip.Addr `json:"addresses,omitempty"`
}

// Survey lists what the node needs of the services, and returns what it then knows.
func Survey(ctx context.Context, network Network, services []Service, known Known) ([]Need, Known) {
	s := survey{Network: network, old: known, known: Known{map[string][]string{}, map[string][]netip.Addr{}}}
	for _, service := range services {
		s.service(ctx, service)
	}
	if s.lookup != "" {
		need := Need{Name: "the name servers that resolve " + s.lookup, Lookup: s.lookup}
		for _, addr := range network.NameServers() {
			way := network.Way(ctx, addr)
			way.Port, way.Protocol = 53, "UDP"
			need.Ways = append(need.Ways, way)
		}
		s.needs = append(s.needs, need)
	}
	return s.needs, s.known
}

type survey struct {
	Network
	old, known Known
	needs      []Need
	// lookup is a name without which some service cannot be found.
	lookup string
}

// servers are some of a service's, by where they are.
type servers struct {
	remote []Way
	// local says that one is on this node, and served are its ports that others can reach.
	local  bool
	served []uint16
}

func (s *survey) service(ctx context.Context, service Service) {
	// The host firewall never sees a connection within the node.
	entrances := s.locate(ctx, service.Entrances)
	onNode := entrances.local || len(service.Entrances) == 0
	if !onNode {
		s.add(service.Name, entrances.remote)
	}
	clientPorts := entrances.served
	if onNode || service.ClientPort != 0 {
		members := s.locate(ctx, s.members(ctx, service))
		hasClients := service.Relayed || service.ClientPort != 0
		switch {
		case members.local:
			s.add("the other servers of "+service.Name, members.remote)
			s.add("the other servers of "+service.Name+", which connect to this one", inbound(members.remote, members.served))
		case len(members.remote) == 0 && service.ClientPort != 0:
			s.needs = append(s.needs, Assumed("the servers of "+service.Name, service.ClientPort))
		case hasClients:
			s.add("the servers of "+service.Name, members.remote)
		}
		if hasClients {
			clientPorts = append(clientPorts, members.served...)
		}
	}
	// The other nodes must be able to reach a server on this one. If they were cut
	// off, they could not even learn that the policy was deleted.
	for _, port := range slices.Compact(slices.Sorted(slices.Values(clientPorts))) {
		node := Way{Connection: policy.Connection{Labels: []string{policy.LabelRemoteNode}, ByCIDR: s.CIDRsMatchNodes(), Protocol: "TCP"}}
		s.add("the other nodes, which reach "+service.Name+" on this one at port "+strconv.Itoa(int(port)), inbound([]Way{node}, []uint16{port}))
	}
}

func (s *survey) add(name string, ways []Way) {
	if len(ways) > 0 {
		s.needs = append(s.needs, Need{Name: name, Ways: ways})
	}
}

func (s *survey) members(ctx context.Context, service Service) []string {
	members, err := service.Members(ctx)
	if err != nil || len(members) == 0 {
		members = s.old.Members[service.Name]
	}
	s.known.Members[service.Name] = slices.Sorted(slices.Values(members))
	return s.known.Members[service.Name]
}

func (s *survey) locate(ctx context.Context, addresses []string) (found servers) {
	lookup, withoutDNS := "", false
	for _, address := range addresses {
		host, port, ok := splitAddress(address)
		if !ok {
			continue
		}
		addrs, byDNS := s.resolve(ctx, host)
		if withoutDNS = withoutDNS || !byDNS; byDNS && lookup == "" {
			lookup = host
		}
		if len(addrs) == 0 {
			found.remote = append(found.remote, Assumed("", port).Ways...)
		}
		for _, addr := range addrs {
			if s.IsLocal(addr) {
				if found.local = true; !addr.IsLoopback() && !addr.IsUnspecified() {
					found.served = append(found.served, port)
				}
				continue
			}
			way := s.Way(ctx, addr)
			way.ByName, way.Port, way.Protocol = byDNS, port, "TCP"
			found.remote = append(found.remote, way)
		}
	}
	if !withoutDNS && s.lookup == "" {
		s.lookup = lookup
	}
	return found
}

func (s *survey) resolve(ctx context.Context, host string) (addrs []netip.Addr, byDNS bool) {
	if addr, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{addr.Unmap()}, false
	}
	addrs, byDNS, err := s.Resolve(ctx, host)
	if err != nil {
		addrs, byDNS = s.old.Addresses[host], true
	}
	s.known.Addresses[host] = slices.SortedFunc(slices.Values(addrs), netip.Addr.Compare)
	return s.known.Addresses[host], byDNS
}

func splitAddress(address string) (host string, port uint16, ok bool) {
	host, portText, _ := net.SplitHostPort(address)
	number, err := strconv.ParseUint(portText, 10, 16)
	return host, uint16(number), err == nil
}

// inbound turns ways to some peers into ways from them, to each of the ports.
func inbound(peers []Way, ports []uint16) (ways []Way) {
	for _, way := range peers {
		for _, port := range ports {
			way.Ingress, way.ByName, way.Port = true, false, port
			ways = append(ways, way)
		}
	}
	return ways
}
