// Package judge decides many connections against one set of policies, and names the entries that decide.
//
// Cilium's engine, which pkg/explain asks, takes about a millisecond for each question, and knows no DNS names.
// This takes about a microsecond. A test holds the two to the same verdicts.
package judge

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/netreap/netreap/pkg/explain"
	"github.com/netreap/netreap/pkg/policy"
)

// Judge decides connections against one set of policies. It is not safe for concurrent use.
type Judge struct {
	rules []*rule
	// byLabel has the rules whose selector demands a label's value, and anyLabel the others.
	byLabel  map[keyAndValue][]*rule
	anyLabel []*rule
	subjects map[string]*Subject
}

type keyAndValue struct{ key, value string }

type rule struct {
	policy  string
	index   int
	written *policy.Rule
	subject selector
	// entries is nil until some subject has the rule.
	entries []*Entry
}

// New takes policies by name. What the newest agent cannot enforce is narrowed, as it is on a node. Rules for nodes are left out.
func New(policies map[string]policy.Rules) *Judge {
	j := &Judge{byLabel: map[keyAndValue][]*rule{}, subjects: map[string]*Subject{}}
	for _, name := range slices.Sorted(maps.Keys(policies)) {
		rules := policies[name]
		if rules.Check(policy.Newest()) != nil {
			rules = rules.Narrow(policy.Newest())
		}
		for i := range rules {
			if rules[i].EndpointSelector != nil {
				j.add(&rule{policy: name, index: *cmp.Or(rules[i].StandsFor, &i), written: &rules[i], subject: newSelector(*rules[i].EndpointSelector)})
			}
		}
	}
	return j
}

func (j *Judge) add(r *rule) {
	j.rules = append(j.rules, r)
	// Terms come sorted by key, which puts a job before its namespace.
	at := slices.IndexFunc(r.subject, func(t term) bool { return t.operator == policy.In })
	if at < 0 {
		j.anyLabel = append(j.anyLabel, r)
		return
	}
	for _, value := range slices.Compact(slices.Sorted(slices.Values(r.subject[at].values))) {
		label := keyAndValue{r.subject[at].key, value}
		j.byLabel[label] = append(j.byLabel[label], r)
	}
}

func (r *rule) compiled() []*Entry {
	if r.entries != nil {
		return r.entries
	}
	w := r.written
	for _, section := range []struct {
		name    string
		entries []policy.Entry
		closes  *bool
	}{
		{"ingress", w.Ingress, w.EnableDefaultDeny.Ingress}, {"ingressDeny", w.IngressDeny, w.EnableDefaultDeny.Ingress},
		{"egress", w.Egress, w.EnableDefaultDeny.Egress}, {"egressDeny", w.EgressDeny, w.EnableDefaultDeny.Egress},
	} {
		for i, written := range section.entries {
			e := newEntry(explain.Origin{Policy: r.policy, Rule: r.index, Section: section.name, Entry: i}, written)
			e.closes = section.closes == nil || *section.closes
			r.entries = append(r.entries, e)
		}
	}
	return r.entries
}

// Entries lists the entries of all rules, in the order of their policies.
func (j *Judge) Entries() (all []*Entry) {
	for _, r := range j.rules {
		all = append(all, r.compiled()...)
	}
	return all
}

// Subject is the entries that govern the endpoints with some labels.
type Subject struct {
	egress, ingress direction
}

type direction struct {
	allows, denies []*Entry
	// closedBy names the policies that make it drop what no entry allows.
	closedBy []string
}

// Subject returns the entries that govern an endpoint with those labels, each "source:key=value".
func (j *Judge) Subject(labels []string) *Subject {
	key := strings.Join(labels, ";")
	if s := j.subjects[key]; s != nil {
		return s
	}
	set, candidates := parseLabels(labels), slices.Clone(j.anyLabel)
	for _, l := range set {
		candidates = append(candidates, j.byLabel[keyAndValue{l.key, l.value}]...)
	}
	slices.SortStableFunc(candidates, func(a, b *rule) int { return strings.Compare(a.policy, b.policy) })
	s := &Subject{}
	for _, r := range candidates {
		if !r.subject.matches(set) {
			continue
		}
		for _, e := range r.compiled() {
			d := s.direction(e.Ingress())
			if e.Denies() {
				d.denies = append(d.denies, e)
			} else {
				d.allows = append(d.allows, e)
			}
			if last := len(d.closedBy) - 1; e.closes && (last < 0 || d.closedBy[last] != r.policy) {
				d.closedBy = append(d.closedBy, r.policy)
			}
		}
	}
	j.subjects[key] = s
	return s
}

func (s *Subject) direction(ingress bool) *direction {
	if ingress {
		return &s.ingress
	}
	return &s.egress
}

// Question is a connection at a subject.
type Question struct {
	Ingress bool
	Peer    *Peer
	// Protocol is spelled as in a policy, or is ICMP or ICMPv6, for which Port is the type.
	Protocol string
	Port     uint16
}

// Decision is a subject's part in a verdict.
type Decision struct {
	Allowed bool
	// By is the first entry that denies the connection, or else the first that allows it. It is nil where the default decides.
	By *Entry
	// ByName says that only toFQDNs allows it.
	ByName bool
	// ClosedBy names the policies by which the default is to drop.
	ClosedBy []string
}

// Decide answers by the rules alone, whatever a node's settings add.
func (s *Subject) Decide(q Question) Decision {
	d := s.direction(q.Ingress)
	decision := Decision{Allowed: len(d.closedBy) == 0, ClosedBy: d.closedBy}
	for _, e := range d.denies {
		if e.hasPort(q) && e.hasPeer(q.Peer, false) {
			return Decision{By: e, ClosedBy: d.closedBy}
		}
	}
	for _, byName := range []bool{false, true} {
		if byName && !s.LearnsName(q.Peer.Name) {
			break
		}
		for _, e := range d.allows {
			if e.hasPort(q) && e.hasPeer(q.Peer, byName) {
				decision.Allowed, decision.By, decision.ByName = true, e, byName
				return decision
			}
		}
	}
	return decision
}

// LearnsName says whether the agent sees the subject look that name up, without which toFQDNs allows nothing.
func (s *Subject) LearnsName(name string) bool {
	return name != "" && slices.ContainsFunc(s.egress.allows, func(e *Entry) bool {
		return slices.ContainsFunc(e.lookups, func(matches func(string) bool) bool { return matches(name) })
	})
}

// Closed says whether some policy makes the subject drop what no entry allows.
func (s *Subject) Closed(ingress bool) bool { return len(s.direction(ingress).closedBy) > 0 }

// Use marks the peers and ports of each allow that the connection fits.
func (s *Subject) Use(q Question) {
	for _, e := range s.direction(q.Ingress).allows {
		e.use(q)
	}
}

// Edges returns first, followed by each port up to last whose decision may differ from that of the port before it.
func (s *Subject) Edges(ingress bool, first, last uint16) []uint16 {
	edges, d := []uint16{first}, s.direction(ingress)
	if first == last {
		return edges
	}
	for _, e := range slices.Concat(d.allows, d.denies) {
		for _, p := range e.ports {
			for _, edge := range []int{int(p.first), int(p.last) + 1} {
				if edge > int(first) && edge <= int(last) {
					edges = append(edges, uint16(edge))
				}
			}
		}
	}
	slices.Sort(edges)
	return slices.Compact(edges)
}

// Allows lists the subject's allow entries, in both directions.
func (s *Subject) Allows() []*Entry { return slices.Concat(s.ingress.allows, s.egress.allows) }

// NamesRanges says whether some allow, or some deny, of that direction has a CIDR.
func (s *Subject) NamesRanges(ingress, deny bool) bool {
	entries := s.direction(ingress).allows
	if deny {
		entries = s.direction(ingress).denies
	}
	return slices.ContainsFunc(entries, func(e *Entry) bool { return e.ranges })
}
