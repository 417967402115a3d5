package ways

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/netreap/netreap/pkg/explain"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/checks"
	"github.com/netreap/netreap/pkg/policy/portlabels"
	"github.com/netreap/netreap/pkg/report"
)

// The labels by which a workload's rules know its own node, and any other.
const (
	LabelHost       = policy.LabelHost
	LabelRemoteNode = "reserved:remote-node"
)

// The names that a Decision gives to the settings which apply to workloads and to nodes alike.
const (
	settingAlways = "the agent's --enable-policy=always"
	settingAudit  = "audit mode, although the rules deny it"
)

// end is one of a party's allocations. If place is nil, it is the party itself.
type end struct {
	Party
	place *Place
}

// node is nil for an end that is on none.
func (e end) node() *Node {
	if e.place != nil {
		return e.place.Node
	}
	return e.Node
}

// seenFrom is the end as the rules of a workload on that node see it, if nothing changes its address on the way.
func (e end) seenFrom(node *Node) explain.Peer {
	if e.Node != nil {
		return nodeSeenFrom(node, e.Node)
	}
	if e.Name != "" {
		return explain.Peer{Labels: []string{policy.LabelWorld, namePrefix + e.Name}}
	}
	return explain.Peer{Labels: e.Labels, Address: e.Address, DualStack: node != nil && node.DualStack}
}

func nodeSeenFrom(observer, node *Node) explain.Peer {
	if observer == node {
		return explain.Peer{Labels: []string{LabelHost}}
	}
	return explain.Peer{Labels: []string{LabelRemoteNode}}
}

// question is what one end does with a connection.
type question struct {
	peer     explain.Peer
	port     uint16
	protocol string
	ingress  bool
}

// decide gives a node's decision, or a workload's under the settings of its node. Other ends have no rules of their own.
func (s *Site) decide(e end, q question) (explain.Decision, error) {
	switch {
	case e.Node != nil:
		return s.byHostRules(e.Node, q), nil
	case e.place == nil:
		return explain.Decision{Allowed: true}, nil
	case e.place.Node.Enforcement == report.EnforceNever:
		return explain.Decision{Allowed: true, Setting: "the agent's --enable-policy=never"}, nil
	}
	decision, err := s.byRules(e, q)
	if e.place.Isolated {
		decision = explain.Decision{Setting: "netreap, since the workload's policy map is full"}
	}
	if e.place.Audit && !decision.Allowed {
		decision = explain.Decision{Allowed: true, Setting: settingAudit}
	}
	return decision, err
}

func (s *Site) byRules(e end, q question) (decision explain.Decision, err error) {
	node := e.place.Node
	if _, isName := nameIn(q.peer); isName {
		return ask(s.subject(e.Labels), node, q), nil
	}
	var checked []uint16
	var alike []portlabels.Workload
	for _, place := range e.Places {
		if place.Node == node && len(s.labelled) > 0 {
			alike = append(alike, portlabels.Workload{Labels: e.Labels, Exposure: place.Exposure})
		}
		// Allocations with the same labels share the rule for their checks.
		if place.Node == node && node.AllowChecks {
			for _, check := range place.Checks {
				checked = append(checked, check.Port)
			}
		}
	}
	key := fmt.Sprint(e.Labels, node.Settings, checked, alike, q.peer.Labels, q.peer.Address, q.port, q.protocol, q.ingress)
	if known, has := s.decided[key]; has {
		return known, nil
	}
	engine := s.engine
	for _, name := range s.labelled {
		if resolved := portlabels.Resolve(s.policies[name], alike, policy.Newest()); len(resolved) > 0 && err == nil {
			engine, err = engine.With(name, resolved)
		}
	}
	with := func(setting string, rule policy.Rule) {
		if rule.EndpointSelector = new(policy.Selector); err == nil {
			engine, err = engine.WithSetting(setting, policy.Rules{rule})
		}
	}
	closesNothing := policy.DefaultDeny{Ingress: new(false)}
	if node.Enforcement == report.EnforceAlways {
		with(settingAlways, policy.Rule{Ingress: []policy.Entry{{}}, Egress: []policy.Entry{{}}})
	}
	if node.AllowLocalhost {
		with("the agent's --allow-localhost=always", policy.Rule{Ingress: []policy.Entry{{FromEntities: []policy.Entity{"host"}}}, EnableDefaultDeny: closesNothing})
	}
	if entry, needed := checks.Allow(checked); needed {
		with("--allow-checks", policy.Rule{Ingress: []policy.Entry{entry}, EnableDefaultDeny: closesNothing})
	}
	if err == nil {
		decision, err = engine.Decide(explain.Peer{Labels: e.Labels}, q.peer, q.port, q.protocol, q.ingress)
	}
	if err != nil {
		return decision, err
	}
	if node.Enforcement == report.EnforceAlways && !decision.Allowed && decision.Default() {
		decision.Setting = settingAlways
	}
	if !decision.Allowed && decision.Default() {
		decision.ClosedBy = engine.ClosedBy(explain.Peer{Labels: e.Labels}, q.ingress)
	}
	s.decided[key] = decision
	return decision, nil
}

// unknownAt says why an end's decision on a peer cannot be told, if so.
func (s *Site) unknownAt(e end, peer explain.Peer) string {
	if e.place == nil {
		return s.unknownAtNode(e.Node, peer)
	}
	node, remote := e.place.Node, slices.Contains(peer.Labels, LabelRemoteNode)
	switch isNode := remote || slices.Contains(peer.Labels, LabelHost); {
	case node.Unknown != "":
		return node.Unknown
	case e.place.Bypass != "":
		return "no policy for workloads governs all of the allocation, since " + e.place.Bypass
	case e.place.Unread:
		return "the operator on " + node.Name + " has yet to read the allocation from Nomad"
	case e.place.Omitted:
		return "the allocation's ports do not fit in the report of " + node.Name
	case peer.Address.IsValid() && !node.DualStack && s.deniesWorldIPv4 && s.namesRanges:
		return "a rule denies world-ipv4, which without IPv6 does nothing on Cilium 1.20, and on 1.15 denies the addresses that CIDR rules allow: deny world"
	case remote && s.namesNodes:
		return "some rule has fromNodes or toNodes, and netreap does not know the nodes' labels"
	case isNode && node.CIDRsMatchNodes && s.namesRanges:
		return "CIDR rules may apply to nodes, since the agent on " + node.Name + " has --policy-cidr-match-mode=nodes"
	}
	return ""
}

// firewalled says why the verdict of one of the nodes on its own traffic cannot be told, if so.
func (s *Site) firewalled(nodes ...*Node) (why string) {
	for _, node := range nodes {
		if node == nil {
			continue
		}
		if node.HostFirewall && (s.hostRules || node.Enforcement == report.EnforceAlways) {
			why = cmp.Or(why, "the host firewall of "+node.Name+" has a say, which netreap judges only on a direct way to or from a node:NAME")
		}
		why = cmp.Or(why, node.Unknown)
	}
	return why
}
