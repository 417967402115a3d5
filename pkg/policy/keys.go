package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/netreap/netreap/pkg/workload"
)

// place is where a selector stands in a rule.
type place int

const (
	asSubject place = iota
	asPeer
	// asNode is a nodeSelector, and asPeerNode is in fromNodes or toNodes, whose labels are the agent's own business.
	asNode
	asPeerNode
)

// AnyWorkload is the selector of every Nomad workload, as YAML.
const AnyWorkload = `{matchExpressions: [{key: "` + NamespaceKey + `", operator: Exists}]}`

// deadTerm says why nothing at that place has the label of a term, and what to write. It is empty if something may.
func deadTerm(term Expression, at place) string {
	source, key, _ := strings.Cut(term.Key, ":")
	own, others, holder := workload.Keys(), workload.NodeKeys(), "Nomad workload"
	if at == asNode {
		own, others, holder = others, own, "node"
	}
	lacks := func(format string, args ...any) string {
		return fmt.Sprintf("no %s has the label %q", holder, term.Key) + fmt.Sprintf(format, args...)
	}
	isService := strings.HasPrefix(key, workload.KeyServicePrefix) && at != asNode
	ours := source == workload.SourceNetreap || source == "any"
	if ours && slices.Contains(own, key) {
		return ""
	}
	switch near := nearestKey(source, key, own); {
	case at == asPeerNode, slices.Contains(term.Values, neverAValue), source == "cidr", source == "fqdn":
	case ours && isService:
		if key != strings.ToLower(key) || slices.ContainsFunc(term.Values, func(v string) bool { return v != workload.ServiceLabelValue }) {
			return lacks(` as written: a service's label has its name in lower case, and the value "%s"`, workload.ServiceLabelValue)
		}
	case source+":" == reserved:
		return deadReserved(key, at, lacks)
	case near != "":
		return lacks(": write %s:%s", workload.SourceNetreap, near)
	case isService:
		return lacks(": write %s:%s", workload.SourceNetreap, key)
	case ours && slices.Contains(others, key) && at == asNode:
		return lacks(", which is a workload's: use endpointSelector")
	case ours && slices.Contains(others, key):
		return lacks(", which is a node's, and works only in nodeSelector")
	case source == "k8s" || strings.HasPrefix(key, "io.kubernetes.") || strings.HasPrefix(key, "io.cilium.") || at == asNode && strings.Contains(key, "kubernetes.io/"):
		return fmt.Sprintf("no %s has the Kubernetes label %q", holder, term.Key)
	case source == workload.SourceNetreap:
		return lacks(": for meta write %s:%s; the source %s has only %s", workload.SourceMeta, key, source, strings.Join(own, ", "))
	case source != workload.SourceMeta && source != "any":
		return lacks(": its source is neither %s nor, for meta, %s", workload.SourceNetreap, workload.SourceMeta)
	case at != asNode && workload.IsReservedKey(key) && (source == workload.SourceMeta || strings.Join(term.Values, "") != ""):
		// Cilium's own labels have no value, so with one, a key with no source can only mean meta.
		return lacks(", since Cilium reserves that key: rename it in the jobs' meta and here")
	}
	return ""
}

func deadReserved(key string, at place, lacks func(string, ...any) string) string {
	switch {
	case !workload.IsReservedKey(key) && key != "all" && key != "unknown" && key != "none":
		return lacks(", and Cilium has no such reserved identity")
	case at == asNode && key != "host":
		return lacks(", since a nodeSelector is about the node itself")
	case at == asSubject && !slices.Contains([]string{"init", "health", "ingress", "all"}, key):
		return lacks(": a rule for nodes needs nodeSelector")
	}
	return ""
}

var withoutMarks = strings.NewReplacer("_", "", "-", "", ".", "")

// nearestKey finds the one of netreap's keys that a wrong key was meant for.
// Meta can have any key, so one without netreap's source counts only if it looks like netreap's.
func nearestKey(source, key string, own []string) string {
	bare := strings.TrimPrefix(strings.ToLower(key), workload.SourceNetreap+".")
	if source != workload.SourceNetreap && !strings.HasPrefix(bare, "nomad") {
		return ""
	}
	name := func(key string) string {
		return withoutMarks.Replace(strings.TrimPrefix(key, "nomad"))
	}
	for _, candidate := range own {
		written, meant := name(bare), name(candidate)
		short := len(written) >= 3 && (strings.HasPrefix(meant, written) || strings.HasSuffix(strings.TrimSuffix(meant, "id"), strings.TrimSuffix(written, "id")))
		if short || levenshtein.ComputeDistance(written, meant) <= 2 || written == strings.TrimSuffix(meant, "id")+"name" {
			return candidate
		}
	}
	return ""
}

// takesWorld says whether a peer selector, once it is scoped to that namespace if any, also picks the nodes and all outside addresses.
func (s Selector) takesWorld(scope string) bool {
	terms := s.Terms()
	scoped := scope != "" && !slices.ContainsFunc(terms, Expression.placesPeer)
	return !scoped && !slices.ContainsFunc(terms, Expression.positive) && s.Matches(LabelWorld)
}

// contradiction names a key of which the selector demands what no label can have. A label has one value.
func (s Selector) contradiction() (key string, found bool) {
	terms := s.Terms()
	for _, term := range terms {
		if !term.positive() {
			continue
		}
		values := term.Values
		if term.Operator == Exists {
			values = []string{neverAValue}
			for _, other := range terms {
				values = append(values, other.Values...)
			}
		}
		if !slices.ContainsFunc(values, func(value string) bool {
			return !slices.ContainsFunc(terms, func(other Expression) bool {
				return other.Key == term.Key && !other.holds([]string{term.Key + "=" + value})
			})
		}) {
			return term.Key, true
		}
	}
	return "", false
}

// Overlaps says whether something may match both selectors. In doubt it returns true.
func (s Selector) Overlaps(o Selector) bool {
	_, apart := Selector{MatchExpressions: withoutSources(s.Terms(), o.Terms())}.contradiction()
	return !apart
}

// Covers says whether s matches every workload that o does. In doubt it returns false.
func (s Selector) Covers(o Selector) bool {
	theirs := withoutSources(o.Terms())
	return !slices.ContainsFunc(withoutSources(s.Terms()), func(term Expression) bool {
		_, key, _ := strings.Cut(term.Key, ":")
		if term.Operator == Exists && slices.Contains([]string{workload.KeyNamespace, workload.KeyJob, workload.KeyGroup}, key) {
			return false
		}
		_, implied := Selector{MatchExpressions: append(slices.Clip(theirs), term.negated())}.contradiction()
		return !implied
	})
}

// withoutSources joins the lists, and gives each key the source "any". That is safe
// because Cilium keeps one label for each key, whatever its source.
func withoutSources(lists ...[]Expression) []Expression {
	return mapped(slices.Concat(lists...), func(term Expression) Expression {
		_, key, _ := strings.Cut(term.Key, ":")
		term.Key = "any:" + key
		return term
	})
}
