package capacity

import (
	"fmt"
	"maps"
	"slices"

	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/workload"
)

// IsolationID is the ID of the policy that a node makes of its Isolation. No
// stored policy has it: only names that begin with a reserved word get this prefix.
const IsolationID = "store:netreap-isolation"

// description is a stored format. Its numbers are isolated.failedAt, and the size of the map.
const description = "The policy map of this workload is full (%d, %d)"

// Rules denies all traffic to and from each isolated workload. Such a deny replaces
// every other entry, so the map always has room for it. The workload keeps its
// identity, and so its place in other workloads' rules.
func (i Isolation) Rules(agent policy.Agent) (rules policy.Rules) {
	all := []policy.Entity{"all"}
	if len(i.isolated) == 0 {
		return nil
	}
	var others [][]string
	for _, key := range slices.Sorted(maps.Keys(i.others)) {
		others = append(others, i.others[key])
	}
	for _, key := range slices.Sorted(maps.Keys(i.isolated)) {
		w := i.isolated[key]
		if subject := SingleOut(w.labels, others, agent); len(subject.Terms()) > 0 {
			rules = append(rules, policy.Rule{
				EndpointSelector: &subject, Description: fmt.Sprintf(description, w.failedAt, i.limit),
				IngressDeny: []policy.Entry{{FromEntities: all}}, EgressDeny: []policy.Entry{{ToEntities: all}},
			})
		}
	}
	return rules
}

// SingleOut selects a label set, and none of the others that a selector on that agent can tell from it.
// The set itself may be among the others.
func SingleOut(labels []string, others [][]string, agent policy.Agent) (subject policy.Selector) {
	set := parseLabels(labels)
	subject.MatchLabels = map[string]string{}
	for _, l := range set {
		if key, value := l.selectable(agent); value {
			subject.MatchLabels[l.name()] = l.value
		} else if key {
			subject.MatchExpressions = append(subject.MatchExpressions, policy.Expression{Key: l.name(), Operator: policy.Exists})
		}
	}
	for _, labels := range others {
		if other := parseLabels(labels); newSelector(subject).matches(other) {
			subject.MatchExpressions = append(subject.MatchExpressions, apart(set, other, agent)...)
		}
	}
	return subject
}

// apart gives a term that holds for set and not for other, if there is one.
func apart(set, other labelSet, agent policy.Agent) []policy.Expression {
	for _, l := range other {
		switch key, value := l.selectable(agent); {
		case slices.Contains(set, l):
		case value:
			return []policy.Expression{{Key: l.name(), Operator: policy.NotIn, Values: []string{l.value}}}
		case key && !slices.ContainsFunc(set, func(own label) bool { return own.name() == l.name() }):
			return []policy.Expression{{Key: l.name(), Operator: policy.DoesNotExist}}
		}
	}
	return nil
}

func (l label) name() string { return l.source + ":" + l.key }

// selectable says whether a selector on that agent can name the label's key, and its value too.
func (l label) selectable(agent policy.Agent) (key, value bool) {
	probe := policy.Rules{{EndpointSelector: &policy.Selector{MatchLabels: map[string]string{l.name(): ""}}, Ingress: []policy.Entry{{}}}}
	key = workload.Unselectable(l.name()) == "" && probe.Check(agent) == nil
	return key, key && workload.Unselectable(l.name()+"="+l.value) == ""
}

// Resume rebuilds an Isolation from the rules that an earlier operator left on the node.
func Resume(rules policy.Rules, node Node) Isolation {
	i := Isolation{isolated: map[string]isolated{}}
	for _, rule := range rules {
		if rule.EndpointSelector == nil {
			continue
		}
		var failedAt, limit int
		if _, err := fmt.Sscanf(rule.Description, description, &failedAt, &limit); err != nil || node.Limit > limit {
			// The agent has not failed with a map of this size, so the count alone decides.
			failedAt = 0
		}
		subject := newSelector(*rule.EndpointSelector)
		for _, labels := range node.Workloads {
			if subject.matches(parseLabels(labels)) {
				i.isolated[KeyOf(labels)] = isolated{usage: node.Counter.Usage(labels), failedAt: failedAt}
			}
		}
	}
	return i
}
