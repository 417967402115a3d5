package policy

import (
	"cmp"
	"slices"
	"strings"
)

const (
	// neverAValue is a value that no label has.
	neverAValue = "netreap-none"

	nameSource = "netreap"
	nameKey    = "cilium.policy.name"
	uidKey     = "io.cilium.k8s.policy.uid"
)

// NameLabel is the label that ForREST gives the rules of a policy.
func NameLabel(name string) string { return nameSource + ":" + nameKey + "=" + name }

// HasNameLabel says whether the rule came from ForREST, or from the older Netreap.
func (r *Rule) HasNameLabel() bool {
	return slices.ContainsFunc(r.Labels, func(l Label) bool { return l.Key == nameKey })
}

// canonical spells out what agents fill in, and leaves out what has no effect,
// so that two rules with one meaning have the same JSON.
func (r Rule) canonical() Rule {
	for _, subject := range []**Selector{&r.EndpointSelector, &r.NodeSelector} {
		if *subject != nil {
			*subject = new((*subject).canonical())
		}
	}
	r.EnableDefaultDeny = r.defaultAllows()
	return r.edited(func(s section, e *Entry) {
		p := e.peers(s)
		*p.endpoints = mapped(*p.endpoints, Selector.canonical)
		*p.requires = mapped(*p.requires, Selector.canonical)
		// The directory adds this term and REST does not, where "nodes" would then match workloads.
		*p.nodes = mapped(*p.nodes, func(node Selector) Selector {
			return node.canonical().and(Expression{Key: reserved + "remote-node", Operator: Exists})
		})
		e.ToPorts = mapped(e.ToPorts, func(rule PortRule) PortRule {
			if rule.requests().empty() {
				rule.Rules = nil
			}
			rule.Ports = mapped(rule.Ports, func(port Port) Port {
				return Port{strings.ToLower(port.Port), port.EndPort, cmp.Or(strings.ToUpper(port.Protocol), "ANY")}
			})
			return rule
		})
	})
}

// defaultAllows is the part of enableDefaultDeny that has an effect: false, for a direction with entries.
func (r *Rule) defaultAllows() (out DefaultDeny) {
	if on := r.EnableDefaultDeny.Ingress; on != nil && !*on && r.hasIngress() {
		out.Ingress = on
	}
	if on := r.EnableDefaultDeny.Egress; on != nil && !*on && r.hasEgress() {
		out.Egress = on
	}
	return out
}

// ForREST is the policy as it is sent to agents 1.15 to 1.18, and as they echo
// it. Each rule is labelled netreap:cilium.policy.name=name. Rules with no
// entries, which do nothing and are invalid from 1.17, are left out.
func (rs Rules) ForREST(name string) Rules {
	out := make(Rules, 0, len(rs))
	for _, rule := range rs {
		if !rule.hasIngress() && !rule.hasEgress() {
			continue
		}
		rule = rule.withoutPortLabels().canonical()
		rule.Labels = slices.DeleteFunc(slices.Clone(rule.Labels), func(l Label) bool { return l.Key == nameKey || l.Key == uidKey })
		rule.Labels = append(rule.Labels, Label{Key: nameKey, Value: name, Source: nameSource})
		out = append(out, rule)
	}
	return out
}

// ForDirectory is the policy as it is written to the agent's policy directory.
// The agent reads those files as Kubernetes objects, and the translation undoes
// what that would change. Labels and descriptions, which it ignores, are left out.
func (rs Rules) ForDirectory() Rules {
	requires := slices.ContainsFunc(rs, func(r Rule) bool { return r.hasRequires() })
	out := make(Rules, 0, len(rs))
	for _, rule := range rs {
		if !rule.hasIngress() && !rule.hasEgress() {
			continue
		}
		rule.Labels, rule.Description = nil, ""
		out = append(out, rule.withoutPortLabels().canonical().edited(func(s section, e *Entry) {
			p := e.peers(s)
			// Requirements bind selectors but not entities, so next to them {} stays a selector.
			if !requires && slices.ContainsFunc(*p.endpoints, Selector.empty) {
				*p.endpoints, *p.entities = nil, []Entity{"all"}
			}
			*p.endpoints = mapped(*p.endpoints, func(peer Selector) Selector { return peer.withoutAggregates().outsideKubernetes() })
			*p.requires = mapped(*p.requires, Selector.outsideKubernetes)
			*p.nodes = mapped(*p.nodes, Selector.outsideKubernetes)
			*p.entities = withoutCluster(*p.entities)
		}))
	}
	return out
}

func (r *Rule) hasRequires() bool {
	for _, s := range r.sections() {
		if slices.ContainsFunc(*s.entries, func(e Entry) bool { return len(e.FromRequires)+len(e.ToRequires) > 0 }) {
			return true
		}
	}
	return false
}

// outsideKubernetes adds two terms that always hold. The agent makes a selector demand a Kubernetes namespace and
// cluster, which no Nomad workload has, unless the selector already mentions those keys.
func (s Selector) outsideKubernetes() Selector {
	nothing := []string{neverAValue}
	return s.and(
		Expression{"k8s:io.kubernetes.pod.namespace", NotIn, nothing},
		Expression{"k8s:io.cilium.k8s.policy.cluster", NotIn, nothing},
	)
}

// withoutAggregates keeps a selector with only negative terms from matching
// the identities that stand for whole classes, the excluded peers among them.
func (s Selector) withoutAggregates() Selector {
	if len(s.MatchLabels) > 0 || slices.ContainsFunc(s.MatchExpressions, Expression.positive) {
		return s
	}
	for _, class := range []string{"cluster", "cluster-mesh", "world", "remote-node"} {
		s = s.and(Expression{Key: reserved + "aggregate-" + class, Operator: DoesNotExist})
	}
	return s
}

// withoutCluster replaces entity cluster by what it held on 1.15, which is no Nomad workload.
func withoutCluster(entities []Entity) []Entity {
	if !slices.Contains(entities, "cluster") {
		return entities
	}
	out := slices.DeleteFunc(slices.Clone(entities), func(e Entity) bool { return e == "cluster" })
	out = append(out, "host", "remote-node", "init", "ingress", "health", "unmanaged", "kube-apiserver")
	slices.Sort(out)
	return slices.Compact(out)
}

// firstWithLog is the first minor version whose rules have a log.
const firstWithLog = 18

// NamePrefix starts the log that Named gives.
const NamePrefix = "policy "

// Named sets the log of each rule that has none to the policy's name, so that Hubble shows it. It
// does nothing unless agent.NamesPolicies is set and the agent knows logs.
func (rs Rules) Named(name string, agent Agent) Rules {
	if !agent.NamesPolicies || agent.Minor < firstWithLog {
		return rs
	}
	return mapped(rs, func(r Rule) Rule {
		r.Log.Value = cmp.Or(r.Log.Value, NamePrefix+name)
		return r
	})
}
