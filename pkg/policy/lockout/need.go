package lockout

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/netreap/netreap/pkg/policy"
)

// Need is something that must stay within reach, by at least one of its ways.
type Need struct {
	// Name completes "the node is cut off from", and tells needs apart.
	Name string
	Ways []Way
	// Lookup is set if the ways lead to name servers. It is a name that they resolve.
	Lookup string
}

// Way is a connection that meets a Need.
type Way struct {
	policy.Connection
	// Unfiltered says that it leaves by a device that the host firewall does not watch.
	Unfiltered bool
}

// Assumed is the need of a server of which only the port is known. It counts as outside the cluster.
func Assumed(name string, port uint16) Need {
	return Need{Name: name, Ways: []Way{{Connection: policy.Connection{
		Labels: []string{policy.LabelWorld}, ByName: true, ByCIDR: true, Port: port, Protocol: "TCP",
	}}}}
}

// unlocated says that the node is the one to connect, and knows no address to connect to.
func (n Need) unlocated() bool {
	return !slices.ContainsFunc(n.Ways, func(way Way) bool { return way.Ingress || way.Addr.IsValid() })
}

func (n Need) String() string {
	const listed = 3
	var ways []string
	for _, way := range n.Ways[:min(len(n.Ways), listed)] {
		ways = append(ways, way.String())
	}
	if more := len(n.Ways) - listed; more > 0 {
		ways = append(ways, fmt.Sprintf("%d more", more))
	}
	return fmt.Sprintf("%s (%s)", n.Name, strings.Join(ways, ", "))
}

func (w Way) String() string {
	switch {
	case w.Ingress && w.Addr.IsValid():
		return fmt.Sprintf("from %s to %s port %d", w.Addr, w.Protocol, w.Port)
	case w.Addr.IsValid():
		return fmt.Sprintf("%s %s", w.Protocol, netip.AddrPortFrom(w.Addr, w.Port))
	}
	return fmt.Sprintf("%s port %d", w.Protocol, w.Port)
}

// Entry returns, as YAML, a policy entry that allows the need's first way.
func (n Need) Entry() string {
	way := n.Ways[0]
	section, side := "egress", "to"
	if way.Ingress {
		section, side = "ingress", "from"
	}
	peer := "Entities: [all]"
	switch {
	case slices.Contains(way.Labels, policy.LabelRemoteNode):
		peer = "Entities: [remote-node]"
	case way.InWorld() && way.Addr.IsValid():
		peer = fmt.Sprintf("CIDR: [%s]", netip.PrefixFrom(way.Addr, way.Addr.BitLen()))
	case way.InWorld():
		peer = "Entities: [world]"
	}
	return fmt.Sprintf("%s: [{%s%s, toPorts: [{ports: [{port: %d, protocol: %s}]}]}]", section, side, peer, way.Port, way.Protocol)
}

// Site is what a node's host rules are judged against.
type Site struct {
	Needs []Need
	// Labels are the node's own.
	Labels []string
	Agent  policy.Agent
}

// rulings are those of each policy in the set, for each of the need's ways.
func (s Site) rulings(set Set, need Need) map[string][]policy.Ruling {
	all := map[string][]policy.Ruling{}
	for id, stored := range set {
		rules, _ := policy.Enforceable(stored, s.Agent) // It was encoded by this program.
		for _, way := range need.Ways {
			all[id] = append(all[id], rules.OnHost(s.Labels, way.Connection))
		}
	}
	return all
}

// cuts says whether the set is sure to drop every way of the need.
func (s Site) cuts(set Set, need Need) bool {
	rulings := s.rulings(set, need)
	for i, way := range need.Ways {
		var together policy.Ruling
		for _, one := range rulings {
			together = together.With(one[i])
		}
		if way.Unfiltered || !together.Drops() {
			return false
		}
	}
	return len(need.Ways) > 0
}
