// Package capacity counts the entries of workloads' policy maps, and decides
// what to do about one that is too small. It does no I/O.
//
// The agent writes an entry for each peer and port that a workload's rules name,
// and enforces only some of them once the map is full. Where a count cannot be
// exact it errs low, since a workload is cut off on the strength of it.
package capacity

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/netreap/netreap/pkg/internal/parallel"
	"github.com/netreap/netreap/pkg/policy"
)

// Usage is what a workload's rules need of its map.
type Usage struct {
	// Entries is 0 for a workload that was not worth counting.
	Entries int
	// Costliest is the ID of the policy that names the most peers times ports.
	Costliest string
	// Identities counts the cluster's identities that have entries of their own in
	// the map, and Unused those of them that no workload has.
	Identities, Unused int

	// weight is peers times ports over all rules, with a DNS name as one peer. Entries is never more.
	weight int
	// byLabels says that a new identity could add entries.
	byLabels bool
	// Uncounted says that its rules have peers that only the agent knows, such as DNS names.
	Uncounted bool
}

// Counter follows a set of policies. It decodes only those that may select a
// workload that it is asked about. It is not safe for concurrent use.
type Counter struct {
	agent policy.Agent
	// floor is the weight up to which a map is not worth counting.
	floor    int
	policies map[string]*stored
	// bySubject has each policy under one tag for each of its rules.
	bySubject  map[tag][]*stored
	ranges     map[netip.Prefix]int
	identities []Identity
	// peers is nil when the identities or the ranges have changed.
	peers    *peers
	versions int
	// counted holds, by KeyOf, the answers that no change has touched since.
	counted map[string]counted
	// byRules lets workloads that the same rules select share one count, until anything changes.
	byRules map[string]Usage
}

type stored struct {
	id     string
	json   []byte
	tags   []tag
	ranges []netip.Prefix
	// rules is nil until they are needed.
	rules []*rule
}

type counted struct {
	Usage
	tags []tag
}

// NewCounter counts as that agent would, but only maps that may have more than floor entries.
func NewCounter(agent policy.Agent, floor int) *Counter {
	return &Counter{
		agent: agent, floor: floor, policies: map[string]*stored{}, bySubject: map[tag][]*stored{},
		ranges: map[netip.Prefix]int{}, counted: map[string]counted{}, byRules: map[string]Usage{},
	}
}

// SetIdentities replaces the cluster's identities.
func (c *Counter) SetIdentities(identities []Identity) {
	same := func(a, b Identity) bool { return a.Unused == b.Unused && slices.Equal(a.Labels, b.Labels) }
	if !slices.EqualFunc(c.identities, identities, same) {
		c.identities, c.peers = identities, nil
		clear(c.byRules)
		maps.DeleteFunc(c.counted, func(_ string, answer counted) bool { return answer.byLabels })
	}
}

// Apply changes the policies, and returns the step that changes them back.
func (c *Counter) Apply(step policy.Step) (undo policy.Step) {
	added, subjects := make([]*stored, len(step.Set)), make([][]selector, len(step.Set))
	parallel.Each(len(added), func(i int) { added[i], subjects[i] = c.skim(step.Set[i]) })

	clear(c.byRules)
	var old []*stored
	ids := slices.Clone(step.Remove)
	for _, s := range added {
		ids = append(ids, s.id)
	}
	for _, id := range ids {
		if s, known := c.policies[id]; known {
			old, undo.Set = append(old, s), append(undo.Set, policy.Record{ID: id, Rules: s.json})
			delete(c.policies, id)
		} else {
			undo.Remove = append(undo.Remove, id)
		}
	}
	touched := map[tag]bool{}
	for _, s := range old {
		for _, t := range s.tags {
			touched[t] = true
		}
	}
	for t := range touched {
		if c.bySubject[t] = slices.DeleteFunc(c.bySubject[t], func(s *stored) bool { return c.policies[s.id] != s }); len(c.bySubject[t]) == 0 {
			delete(c.bySubject, t)
		}
	}
	for i, s := range added {
		c.policies[s.id] = s
		for _, subject := range subjects[i] {
			if t := rarestTag(subject, c.bySubject); !slices.Contains(s.tags, t) {
				s.tags, c.bySubject[t], touched[t] = append(s.tags, t), append(c.bySubject[t], s), true
			}
		}
	}
	// New ranges come first, so that one in both versions of a policy is no change.
	if gained, lost := c.countRanges(added, +1), c.countRanges(old, -1); gained || lost {
		c.peers = nil
		clear(c.counted)
	}
	maps.DeleteFunc(c.counted, func(_ string, answer counted) bool {
		return slices.ContainsFunc(answer.tags, func(t tag) bool { return touched[t] })
	})
	return undo
}

// skim reads no more of a policy than the indexes need.
func (c *Counter) skim(record policy.Record) (*stored, []selector) {
	s := &stored{id: record.ID, json: record.Rules}
	if bytes.Contains(s.json, []byte("CIDR")) {
		s.ranges = namedRanges(c.decode(s), c.agent.Minor)
	}
	var rules []struct {
		Subject *policy.Selector `json:"endpointSelector"`
	}
	_ = json.Unmarshal(s.json, &rules) // They were encoded by this program.
	var subjects []selector
	for _, r := range rules {
		if r.Subject != nil {
			subjects = append(subjects, newSelector(*r.Subject))
		}
	}
	return s, subjects
}

func (c *Counter) decode(s *stored) policy.Rules {
	rules, _ := policy.Decode(s.json) // They were encoded by this program.
	return rules.Narrow(c.agent)
}

func (c *Counter) rulesOf(s *stored) []*rule {
	if s.rules == nil {
		s.rules = newRules(s.id, c.decode(s), c.agent.Minor)
	}
	return s.rules
}

// countRanges says whether a range has come or gone.
func (c *Counter) countRanges(policies []*stored, delta int) (changed bool) {
	for _, s := range policies {
		for _, r := range s.ranges {
			before := c.ranges[r]
			if c.ranges[r] = before + delta; before+delta == 0 {
				delete(c.ranges, r)
			}
			changed = changed || before == 0 || before+delta == 0
		}
	}
	return changed
}

// selecting lists the rules whose subject has those labels.
func (c *Counter) selecting(set labelSet) (rules []*rule) {
	tags := set.tags()
	for i, t := range tags {
		for _, s := range c.bySubject[t] {
			if len(s.tags) > 1 && slices.ContainsFunc(tags[:i], func(earlier tag) bool { return slices.Contains(s.tags, earlier) }) {
				continue
			}
			for _, r := range c.rulesOf(s) {
				if r.subject.matches(set) {
					rules = append(rules, r)
				}
			}
		}
	}
	return rules
}

// ClosesIngress says whether the policies make a workload with those labels drop what no rule lets in.
func (c *Counter) ClosesIngress(labels []string) bool {
	return slices.ContainsFunc(c.selecting(parseLabels(labels)), func(r *rule) bool { return r.closesIngress })
}

func (g *grant) byLabels() bool { return !g.everyone && len(g.workloads) > 0 }

// Usage counts the map of a workload with those labels.
func (c *Counter) Usage(labels []string) Usage {
	key := KeyOf(labels)
	answer, known := c.counted[key]
	if !known {
		set := parseLabels(labels)
		answer = counted{c.countOnce(c.selecting(set)), set.tags()}
		c.counted[key] = answer
	}
	return answer.Usage
}

func (c *Counter) countOnce(rules []*rule) Usage {
	var addresses []byte
	for _, r := range rules {
		addresses = fmt.Appendf(addresses, "%p", r)
	}
	usage, known := c.byRules[string(addresses)]
	if !known {
		usage = c.count(rules)
		c.byRules[string(addresses)] = usage
	}
	return usage
}

// retain forgets the answers for all but some workloads, by KeyOf.
func (c *Counter) retain(keep func(key string) bool) {
	clear(c.byRules)
	maps.DeleteFunc(c.counted, func(key string, _ counted) bool { return !keep(key) })
}

func (c *Counter) index() *peers {
	if c.peers == nil {
		c.versions++
		c.peers = newPeers(c.versions, c.identities, c.ranges)
	}
	return c.peers
}

func (c *Counter) count(rules []*rule) (usage Usage) {
	if len(rules) == 0 {
		return usage
	}
	peers := c.index()
	if usage = weigh(rules, peers); usage.weight <= c.floor {
		return usage
	}
	var ingress, egress side
	for _, r := range rules {
		ingress.join(r.ingress)
		egress.join(r.egress)
	}
	picked := make([]bool, peers.count())
	for _, s := range []side{ingress, egress} {
		usage.Entries += peers.entries(s.grants, s.requires, c.agent.Minor, picked)
	}
	for i, identity := range peers.identities {
		if picked[i] {
			usage.Identities++
		}
		if picked[i] && identity.Unused {
			usage.Unused++
		}
	}
	return usage
}

func (s *side) join(other side) {
	s.grants, s.requires = append(s.grants, other.grants...), append(s.requires, other.requires...)
}

// weigh returns a Usage with the weight and the costliest policy, but no count
// of entries. The rules of each policy must be adjacent.
func weigh(rules []*rule, peers *peers) (usage Usage) {
	var ofPolicy, most int
	for i, r := range rules {
		if i > 0 && rules[i-1].policy != r.policy {
			ofPolicy = 0
		}
		for _, grants := range [][]*grant{r.ingress.grants, r.egress.grants} {
			for _, g := range grants {
				count := g.unknown
				if g.everyone || g.world || g.nodes {
					count += aggregates
				}
				for _, list := range peers.pickedBy(g, nil) {
					count += len(list)
				}
				ofPolicy, usage.weight = ofPolicy+count*len(g.ports), usage.weight+count*len(g.ports)
				usage.byLabels, usage.Uncounted = usage.byLabels || g.byLabels(), usage.Uncounted || g.unknown > 0
			}
		}
		if ofPolicy > most || (ofPolicy == most && r.policy < usage.Costliest) {
			most, usage.Costliest = ofPolicy, r.policy
		}
	}
	return usage
}
