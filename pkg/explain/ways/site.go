// Package ways finds the ways from one party to another, and the verdict on each.
//
// A policy judges what arrives, and that depends on the way. A connection to a mapped port
// goes to a node, so its source's rules see that node, and its destination's may not see the source.
package ways

import (
	"net/netip"
	"slices"

	"github.com/netreap/netreap/pkg/explain"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/workload"
)

// Node is a node of the cluster, or stands for any with its settings.
type Node struct {
	Name string
	// Addresses are those by which other nodes know it.
	Addresses []netip.Addr
	report.Settings
	// Unknown says why nothing can be told of its verdicts, if so.
	Unknown string
}

// Place is an allocation and its node.
type Place struct {
	Node *Node
	report.Allocation
}

// On is a place for a workload that may come to run on the node.
func On(node *Node, exposure workload.Exposure) Place {
	return Place{node, report.Allocation{Exposure: exposure, Audit: node.Audit}}
}

// Party is one end of a connection: a workload with its Places, a Node, an Address outside the cluster, or a reserved label.
type Party struct {
	Labels  []string
	Places  []Place
	Node    *Node
	Address netip.Addr
}

// Site answers for one set of policies. It is not safe for concurrent use.
type Site struct {
	engine *explain.Engine
	nodes  []*Node
	// hostRules, namesNodes and namesRanges say that some rule has a nodeSelector, fromNodes or toNodes, or a CIDR.
	hostRules, namesNodes, namesRanges bool
	// deniesWorldIPv4 says that some deny names that entity.
	deniesWorldIPv4 bool
	decided         map[string]explain.Decision
}

// NewSite loads policies, by name.
func NewSite(policies map[string]policy.Rules, nodes []*Node) (*Site, error) {
	engine, err := explain.New(policies)
	s := &Site{engine: engine, nodes: nodes, decided: map[string]explain.Decision{}}
	for _, rules := range policies {
		for _, rule := range rules {
			s.hostRules = s.hostRules || rule.NodeSelector != nil
			for _, e := range slices.Concat(rule.IngressDeny, rule.EgressDeny) {
				s.deniesWorldIPv4 = s.deniesWorldIPv4 || slices.Contains(slices.Concat(e.FromEntities, e.ToEntities), "world-ipv4")
			}
			for _, e := range slices.Concat(rule.Ingress, rule.IngressDeny, rule.Egress, rule.EgressDeny) {
				s.namesNodes = s.namesNodes || len(e.FromNodes)+len(e.ToNodes) > 0
				s.namesRanges = s.namesRanges || len(e.FromCIDR)+len(e.FromCIDRSet)+len(e.ToCIDR)+len(e.ToCIDRSet) > 0
			}
		}
	}
	return s, err
}
