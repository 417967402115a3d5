// Package ways finds the ways from one party to another, and the verdict on each.
//
// A policy judges what arrives, and that depends on the way. A connection to a mapped port
// goes to a node, so its source's rules see that node, and its destination's may not see the source.
package ways

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/netreap/netreap/pkg/explain"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/judge"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/workload"
)

// Node is a node of the cluster, or stands for any with its settings.
type Node struct {
	Name string
	// Addresses are those by which other nodes know it.
	Addresses []netip.Addr
	// Labels are those by which nodeSelectors pick it. They are nil if it has not reported them.
	Labels []string
	report.Settings
	// LockedOut says that it does not enforce the stored host rules, since they would cut it off.
	LockedOut bool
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
	// Name is set, with no Address, for a DNS name outside the cluster.
	Name string
}

// Site answers for one set of policies. It is not safe for concurrent use.
type Site struct {
	engine   *explain.Engine
	policies map[string]policy.Rules
	// judge and hostJudges are made when first needed.
	judge      *judge.Judge
	hostJudges map[*Node]*judge.Subject
	// labelled names the policies that have port labels.
	labelled []string
	nodes    []*Node
	// hostRules, namesNodes and namesRanges say that some rule has a nodeSelector, fromNodes or toNodes, or a CIDR.
	hostRules, namesNodes, namesRanges bool
	// namesOwnNodes says that some nodeSelector asks about a node's labels.
	namesOwnNodes bool
	// deniesWorldIPv4 says that some deny names that entity.
	deniesWorldIPv4 bool
	decided         map[string]explain.Decision
}

// NewSite loads policies, by name.
func NewSite(policies map[string]policy.Rules, nodes []*Node) (*Site, error) {
	engine, err := explain.New(policies)
	s := &Site{engine: engine, policies: policies, hostJudges: map[*Node]*judge.Subject{}, nodes: nodes, decided: map[string]explain.Decision{}}
	for _, name := range slices.Sorted(maps.Keys(policies)) {
		rules := policies[name]
		if slices.ContainsFunc(rules, func(r policy.Rule) bool { return r.HasPortLabels() }) {
			s.labelled = append(s.labelled, name)
		}
		s.namesOwnNodes = s.namesOwnNodes || len(rules.NodeKeys()) > 0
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
