package ways

import (
	"slices"
	"strings"

	"github.com/netreap/netreap/pkg/explain"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/judge"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/workload"
)

// namePrefix starts the second label of a peer that is a DNS name.
const namePrefix = "fqdn:"

func nameIn(peer explain.Peer) (name string, isName bool) {
	if len(peer.Labels) == 2 && peer.Labels[0] == policy.LabelWorld {
		return strings.CutPrefix(peer.Labels[1], namePrefix)
	}
	return "", false
}

func (s *Site) subject(labels []string) *judge.Subject {
	if s.judge == nil {
		s.judge = judge.New(s.policies)
	}
	return s.judge.Subject(labels)
}

// ask decides with package judge what Cilium's engine cannot be asked about: a DNS name, or a node's own rules.
func ask(subject *judge.Subject, node *Node, q question) explain.Decision {
	peer := judge.Labelled(q.peer.Labels...)
	name, isName := nameIn(q.peer)
	if isName || q.peer.Address.IsValid() {
		peer = judge.Outside(q.peer.Address.Unmap(), name, node.DualStack)
	}
	protocol := strings.Replace(strings.ToUpper(q.protocol), "V6", "v6", 1)
	found := subject.Decide(judge.Question{Ingress: q.ingress, Peer: peer, Protocol: protocol, Port: q.port})
	decision := explain.Decision{Allowed: found.Allowed}
	switch {
	case found.By != nil:
		if decision.By = []explain.Origin{found.By.Origin}; found.By.Authenticated {
			decision.Unknown = explain.NeedsAuthentication
		}
	case node.Enforcement == report.EnforceAlways:
		decision.Allowed, decision.Setting = false, settingAlways
	default:
		decision.ClosedBy = found.ClosedBy
	}
	if isName && (decision.Allowed || decision.Default()) && subject.NamesRanges(q.ingress, decision.Allowed) {
		decision.Unknown = "a CIDR rule may cover the addresses of " + name + ": ask about those"
	}
	return decision
}

// MayOpenByName says whether a workload has a toFQDNs rule, and a DNS rule through which the agent can see a look-up.
func (s *Site) MayOpenByName(source Party) bool {
	var names, lookups bool
	for _, rules := range s.policies {
		for _, rule := range rules {
			if len(source.Labels) == 0 || rule.EndpointSelector == nil || !rule.EndpointSelector.Matches(source.Labels...) {
				continue
			}
			for _, e := range rule.Egress {
				names = names || len(e.ToFQDNs) > 0
				lookups = lookups || slices.ContainsFunc(e.ToPorts, func(p policy.PortRule) bool { return p.Rules != nil && len(p.Rules.DNS) > 0 })
			}
		}
	}
	return names && lookups
}

// host judges by the rules that select a node. It rewrites them to select a workload with no labels, which stands for the node.
func (s *Site) host(node *Node) *judge.Subject {
	if s.hostJudges[node] == nil {
		own := map[string]policy.Rules{}
		for name, rules := range s.policies {
			if host, _ := rules.SplitHost(); len(host) == 0 {
				continue
			}
			own[name] = rules.ForNode(node.Labels)
			for i, rule := range own[name] {
				if own[name][i].NodeSelector, own[name][i].EndpointSelector = nil, nil; rule.NodeSelector != nil && rule.NodeSelector.Matches(LabelHost) {
					own[name][i].EndpointSelector = &policy.Selector{}
				}
			}
		}
		s.hostJudges[node] = judge.New(own).Subject(nil)
	}
	return s.hostJudges[node]
}

func (s *Site) byHostRules(node *Node, q question) explain.Decision {
	if !node.HostFirewall || node.Enforcement == report.EnforceNever || slices.Contains(q.peer.Labels, LabelHost) {
		return explain.Decision{Allowed: true}
	}
	decision := ask(s.host(node), node, q)
	if node.Audit && !decision.Allowed {
		return explain.Decision{Allowed: true, Setting: settingAudit}
	}
	return decision
}

// unknownAtNode says why a node's decision on a peer cannot be told, if so.
func (s *Site) unknownAtNode(node *Node, peer explain.Peer) string {
	switch {
	case node == nil:
	case node.Unknown != "" || !node.HostFirewall || !s.hostRules:
		return node.Unknown
	case node.LockedOut:
		return node.Name + " does not enforce its host rules as they are stored, since they would cut it off"
	case s.namesOwnNodes && node.Labels == nil:
		return node.Name + " has not reported the labels that some nodeSelector asks about"
	case slices.Contains(peer.Labels, LabelRemoteNode) && (s.namesNodes || node.CIDRsMatchNodes && s.namesRanges):
		return "fromNodes, toNodes or CIDR rules may apply to the other node"
	}
	return ""
}

// cutTunnel says why a connection that its ends allow may not get from one node to the other, if so.
func (s *Site) cutTunnel(source, destination end, allowed bool) string {
	const vxlan = 8472
	from, to := source.node(), destination.node()
	if !allowed || !s.hostRules || from == nil || to == nil || from == to || destination.place == nil {
		return ""
	}
	for _, node := range []*Node{from, to} {
		for _, ingress := range []bool{false, true} {
			if !s.byHostRules(node, question{explain.Peer{Labels: []string{LabelRemoteNode}}, vxlan, "udp", ingress}).Allowed {
				return "the host rules of " + node.Name + " drop the tunnel between nodes, unless that is not on port 8472/udp or the agents route natively"
			}
		}
	}
	return ""
}

// Choices returns a copy of the place for each number that Nomad may choose for the labelled port and that may fare differently.
// It returns just the place if the number is known, and nothing if no port has that label.
func (s *Site) Choices(place Place, label string) (choices []Place) {
	at := place.Labelled(label)
	if at < 0 {
		return nil
	} else if place.Mapped[at].To != 0 {
		return []Place{place}
	}
	for _, port := range s.engine.Edges(workload.FirstDynamic, workload.LastDynamic) {
		place.Mapped = slices.Clone(place.Mapped)
		place.Mapped[at].Port, place.Mapped[at].To = port, port
		choices = append(choices, place)
	}
	return choices
}

// Edges lists the ports, from 1 on, at which the verdict between two parties may change.
func (s *Site) Edges(from, to Party) []uint16 {
	edges := []uint16{1}
	for i, p := range []Party{from, to} {
		if ingress := i == 1; p.Node != nil {
			edges = append(edges, s.host(p.Node).Edges(ingress, 1, 65535)...)
		} else if len(p.Labels) > 0 {
			edges = append(edges, s.subject(p.Labels).Edges(ingress, 1, 65535)...)
		}
	}
	for _, place := range to.Places {
		for _, m := range place.Mapped {
			port, _ := place.Inside(m.Label)
			edges = append(edges, port)
		}
		for _, check := range place.Checks {
			edges = append(edges, max(1, check.Port))
		}
	}
	slices.Sort(edges)
	return slices.Compact(edges)
}
