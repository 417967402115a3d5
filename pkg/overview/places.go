package overview

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/netreap/netreap/pkg/explain/ways"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/workload"
)

// Layout is the nodes, and which workloads run on each.
type Layout struct {
	// Nodes are sorted by name.
	Nodes []*ways.Node

	byIdentity map[uint64][]ways.Place
}

// NewLayout takes what the nodes report. A node that does not report its settings and ports is taken to have the defaults.
func NewLayout(fleet Fleet) *Layout {
	l := &Layout{byIdentity: map[uint64][]ways.Place{}}
	for _, said := range fleet.Reports {
		node := &ways.Node{Name: said.Name, Labels: said.Labels, Unknown: whyUnknown(said)}
		node.LockedOut = slices.ContainsFunc(said.Faults, func(f report.Fault) bool { return f.Kind == report.FaultLockedOut })
		l.Nodes = append(l.Nodes, node)
		if said.Network != nil {
			node.Settings = said.Network.Settings
			for _, a := range said.Network.Allocations {
				l.byIdentity[uint64(a.Identity)] = append(l.byIdentity[uint64(a.Identity)], ways.Place{Node: node, Allocation: a})
			}
		}
		for _, identity := range said.Identities {
			l.place(uint64(identity), node)
		}
	}
	for _, name := range fleet.Silent {
		l.Nodes = append(l.Nodes, silentNode(name))
	}
	slices.SortFunc(l.Nodes, func(a, b *ways.Node) int { return strings.Compare(a.Name, b.Name) })
	return l
}

func silentNode(name string) *ways.Node {
	return &ways.Node{Name: name, Unknown: "no operator reports from " + name}
}

// whyUnknown is empty unless the node's verdicts may be other than those of the stored policies.
func whyUnknown(said report.Node) string {
	for _, f := range said.Faults {
		if f.Kind == report.FaultUnconfirmed || f.Kind == report.FaultRulesLost || f.Kind == report.FaultStrayRules {
			cause, _ := f.Kind.Outline()
			return fmt.Sprintf("on %s, %s", said.Name, cause)
		}
	}
	return ""
}

// place notes that an identity runs on a node, unless that is known.
func (l *Layout) place(identity uint64, node *ways.Node) {
	if !slices.ContainsFunc(l.byIdentity[identity], func(p ways.Place) bool { return p.Node == node }) {
		l.byIdentity[identity] = append(l.byIdentity[identity], ways.On(node, workload.Exposure{}))
	}
}

// Layout is NewLayout with the nodes' addresses. It also finds a new workload, which a report names only after some seconds.
func (s Stores) Layout(ctx context.Context, fleet Fleet, use Identities) (*Layout, error) {
	l := NewLayout(fleet)
	entries, _, err := s.KV.List(ctx, s.Cluster.NodeEntries())
	if err != nil {
		return l, fmt.Errorf("reading Cilium's nodes: %w", err)
	}
	byAddress := map[string]*ways.Node{}
	for _, entry := range entries {
		var stored struct{ IPAddresses []struct{ IP netip.Addr } }
		name := strings.TrimPrefix(entry.Key, s.Cluster.NodeEntries())
		if name == "" || json.Unmarshal(entry.Value, &stored) != nil {
			continue
		}
		at, found := slices.BinarySearchFunc(l.Nodes, name, func(n *ways.Node, name string) int { return strings.Compare(n.Name, name) })
		if !found {
			l.Nodes = slices.Insert(l.Nodes, at, silentNode(name))
		}
		for _, address := range stored.IPAddresses {
			l.Nodes[at].Addresses = append(l.Nodes[at].Addresses, address.IP.Unmap())
			byAddress[address.IP.Unmap().String()] = l.Nodes[at]
		}
	}
	for _, identity := range slices.Sorted(maps.Keys(use.holders)) {
		for _, address := range use.holders[identity] {
			if node := byAddress[address]; node != nil {
				l.place(identity, node)
			}
		}
	}
	return l, nil
}

// Places says where a workload runs. One that is not known to run anywhere may come to run on any node that can be judged.
func (l *Layout) Places(w Workload) (places []ways.Place) {
	if places = l.byIdentity[w.Identity]; len(places) > 0 {
		return places
	}
	for _, node := range l.Nodes {
		if node.Unknown == "" {
			places = append(places, ways.On(node, w.Declared))
		}
	}
	return places
}

// At finds the allocation to which a port of a node leads. Without an address, any of the node's will do.
func (l *Layout) At(node *ways.Node, address netip.Addr, port uint16) (place ways.Place, inside uint16, found bool) {
	for _, places := range l.byIdentity {
		for _, p := range places {
			for _, m := range p.Mapped {
				if p.Node == node && m.Port == port && (!address.IsValid() || m.Address == address || m.Address.IsUnspecified()) {
					return p, m.To, true
				}
			}
		}
	}
	return place, 0, false
}

// MappedOn lists the ports of a node that lead to allocations, but for those on its loopback. A nil node has none.
func (l *Layout) MappedOn(node *ways.Node) (ports []uint16) {
	for _, places := range l.byIdentity {
		for _, p := range places {
			for _, m := range p.Mapped {
				if p.Node == node && !m.Address.IsLoopback() {
					ports = append(ports, m.Port)
				}
			}
		}
	}
	return ports
}

// Doubts names the nodes on which packets may fare otherwise than a comparison of policies says.
func (l *Layout) Doubts() (doubts []string) {
	var lax []string
	for _, node := range l.Nodes {
		if node.Audit || node.Enforcement == report.EnforceNever {
			lax = append(lax, node.Name)
		}
	}
	if len(lax) > 0 {
		doubts = append(doubts, "the agent is set to drop nothing on "+Some(lax))
	}
	return doubts
}
