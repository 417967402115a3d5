package inquiry

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/netreap/netreap/pkg/explain/ways"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/expect"
	"github.com/netreap/netreap/pkg/workload"
)

// The words of a test file that stand for many.
const (
	everything, everyNode, outside = "*", nodePrefix + "*", "outside"
	anyPort                        = "any"
)

// These addresses are reserved for documentation, so no rule is likely to name them.
var anyOutside, anyOutsideIPv6 = netip.MustParseAddr("203.0.113.1"), netip.MustParseAddr("2001:db8::1")

// AddIdle lets names mean the jobs that are between runs.
func (c *Scene) AddIdle(idle []overview.Workload) (err error) {
	for _, w := range idle {
		if c.Running = append(c.Running, w); w.Own != nil && err == nil {
			c.Policies[w.Own.Name()], err = policy.Decode(w.Own.Rules)
		}
	}
	if err != nil {
		return err
	}
	return c.Load()
}

// member is a party that a word stands for.
type member struct {
	Party
	// wild says that the word stands for many.
	wild bool
}

// Test judges each connection that a test stands for, and calls visit with it.
func (c *Scene) Test(ctx context.Context, t expect.Test, visit func(Connection)) error {
	sources, err := c.members(ctx, "from", t.From, t.FromExcept, !t.Allowed)
	if err != nil {
		return err
	}
	ports, err := parseSpans(t)
	if err != nil {
		return err
	}
	var direct []expect.Word
	for _, word := range t.To {
		if strings.ContainsAny(word.Text, "/*") || word.Text == outside || (&side{name: word.Text}).asService(Party{}) == nil && !isPlain(word.Text) {
			direct = append(direct, word)
		} else if err := c.testService(ctx, t, word, sources, ports, visit); err != nil {
			return fmt.Errorf("line %d: %w", word.Line, err)
		}
	}
	destinations, err := c.members(ctx, "to", direct, t.ToExcept, !t.Allowed)
	if err == nil && len(direct) > 0 && len(t.Ports) == 0 && t.Allowed {
		err = fmt.Errorf("line %d: give the port that must be allowed, or port: %s", t.Line, anyPort)
	}
	if err != nil {
		return err
	}
	for _, source := range sources {
		for _, destination := range destinations {
			if (source.wild || destination.wild) && (source.sameAs(destination.Party) || source.isOutside() && destination.isOutside()) {
				continue
			}
			if err := c.testPair(t, source.Party, destination, ports, visit); err != nil {
				return err
			}
		}
	}
	return nil
}

// isPlain says whether a word can only be the short name of a service.
func isPlain(word string) bool { return !strings.ContainsAny(word, ".:/") }

func (p Party) isOutside() bool { return p.end.Address.IsValid() || p.end.Name != "" }

func (p Party) sameAs(other Party) bool {
	return p.end.Node == other.end.Node && p.end.Address == other.end.Address && p.end.Name == other.end.Name && slices.Equal(p.Labels, other.Labels)
}

// testPair stops at the first wrong port of a range.
func (c *Scene) testPair(t expect.Test, source Party, destination member, ports []span, visit func(Connection)) error {
	for _, s := range ports {
	questions:
		for _, q := range s.questions(c.site, source, destination.Party) {
			targets := c.aim(destination.Party, q)
			if len(targets) == 0 && !destination.wild {
				return fmt.Errorf("line %d: %s is not known to have a port with the label %q", s.line, destination.Name, q.label)
			}
			found, err := c.connections(source, targets, false)
			if err != nil {
				return err
			}
			if !t.Allowed && !destination.wild {
				c.warnOfNames(found)
			}
			for _, one := range found {
				if visit(one); one.Unsettled || one.Allowed != t.Allowed {
					break questions
				}
			}
		}
	}
	return nil
}

// testService judges the calls to a service. A test that expects a denial ignores the DNS look-up,
// since a caller that knows the address needs none.
func (c *Scene) testService(ctx context.Context, t expect.Test, word expect.Word, sources []member, ports []span, visit func(Connection)) error {
	for _, source := range sources {
		to := &side{flag: "to", name: word.Text}
		if to.service = to.asService(source.Party); to.service == nil {
			return fmt.Errorf("to %q: give NS/JOB, or the full name of a service, such as %[1]s.default.service.nomad", word.Text)
		}
		for _, s := range ports {
			if s.last != 0 && len(t.Ports) > 0 {
				return fmt.Errorf("for %s, give one of its ports, or none", to.service)
			} else if s.last != 0 {
				s.question = question{protocol: "tcp", via: s.via}
			}
			targets, err := c.targets(ctx, to, &s.question)
			if err != nil {
				return err
			}
			targets = slices.DeleteFunc(targets, func(t target) bool { return source.wild && source.sameAs(t.Party) })
			found, err := c.connections(source.Party, targets, t.Allowed)
			if err != nil {
				return err
			}
			for _, one := range found {
				visit(one)
			}
		}
	}
	return nil
}

// members finds what the words stand for. With future, the wildcards also stand for jobs that do not exist yet.
func (c *Scene) members(ctx context.Context, field string, words, except []expect.Word, future bool) (all []member, err error) {
	var excepted []member
	if len(except) > 0 {
		if excepted, err = c.members(ctx, field, except, nil, future); err != nil {
			return nil, err
		}
	}
	for _, word := range words {
		parties, wild, err := c.expand(ctx, &side{flag: field, name: word.Text}, future)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", word.Line, err)
		}
		for _, p := range parties {
			if same := func(m member) bool { return m.sameAs(p) }; !slices.ContainsFunc(excepted, same) && !slices.ContainsFunc(all, same) {
				all = append(all, member{p, wild})
			}
		}
	}
	return all, nil
}

func (c *Scene) expand(ctx context.Context, s *side, future bool) (parties []Party, wild bool, err error) {
	switch namespace, isNamespace := strings.CutSuffix(s.name, "/*"); {
	case s.name == everything:
		return slices.Concat(c.jobsIn("*", future), c.allNodes(), c.outsiders(s.flag == "to")), true, nil
	case s.name == everyNode:
		return c.allNodes(), true, nil
	case s.name == outside:
		return c.outsiders(s.flag == "to"), true, nil
	case isNamespace:
		if len(c.jobsIn(namespace, false)) == 0 {
			return nil, true, fmt.Errorf("%s: %q matches no job%s", s.flag, s.name, nearest(slices.Concat(c.Planned, c.Running), namespace))
		}
		return c.jobsIn(namespace, future), true, nil
	}
	if err = s.check(); err == nil {
		parties, err = c.find(ctx, s)
	}
	if err == nil && s.flag == "to" {
		err = c.refuseServiceAddress(ctx, s)
	}
	return parties, false, err
}

// jobsIn lists the workloads of a namespace, or for "*" of all. A job that was given as a file replaces the running one.
func (c *Scene) jobsIn(namespace string, future bool) (parties []Party) {
	known := slices.DeleteFunc(slices.Clone(c.Running), func(w overview.Workload) bool {
		job, _ := workload.JobOf(w.Labels)
		return slices.ContainsFunc(c.Jobs, func(j workload.Job) bool { return j.Namespace+"/"+j.ID == job })
	})
	known = slices.DeleteFunc(append(known, c.Planned...), func(w overview.Workload) bool { return namespace != "*" && w.Namespace != namespace })
	namespaces := map[string]bool{}
	for _, w := range known {
		parties, namespaces[w.Namespace] = append(parties, c.workload(w.NameAmong(known), w)), true
	}
	if !future {
		return parties
	}
	if namespace == "*" {
		namespaces[overview.Unnamed] = true
	}
	for _, namespace := range slices.Sorted(maps.Keys(namespaces)) {
		parties = append(parties, c.workload(namespace+"/"+overview.Unnamed, overview.Workload{Labels: workload.LabelsOfName(namespace, overview.Unnamed, overview.Unnamed)}))
	}
	return parties
}

func (c *Scene) allNodes() (parties []Party) {
	nodes := c.Layout.Nodes
	if len(nodes) == 0 {
		nodes = c.Anywhere
	}
	for _, node := range nodes {
		parties = append(parties, Party{Name: nodePrefix + node.Name, Node: node.Name, end: ways.Party{Node: node}})
	}
	return parties
}

// outsiders has an address from each stretch that the CIDR rules tell apart. If names is set, it also has a name for each toFQDNs rule.
func (c *Scene) outsiders(names bool) (parties []Party) {
	for _, address := range c.addressEdges(anyOutside, anyOutsideIPv6) {
		parties = append(parties, Party{Name: address.String(), Address: address, end: ways.Party{Address: address}})
	}
	if names {
		for _, pattern := range c.outsideNames() {
			parties = append(parties, Party{Name: sampleOf(pattern), end: ways.Party{Name: sampleOf(pattern)}})
		}
	}
	return parties
}

// outsideNames lists the names and patterns of all toFQDNs rules.
func (c *Scene) outsideNames() (patterns []string) {
	for _, rules := range c.Policies {
		for _, rule := range rules {
			for _, e := range rule.Egress {
				for _, name := range e.ToFQDNs {
					patterns = append(patterns, strings.ToLower(strings.TrimSuffix(name.MatchName+name.MatchPattern, ".")))
				}
			}
		}
	}
	slices.Sort(patterns)
	return slices.Compact(patterns)
}

// sampleOf is a name that the pattern matches.
func sampleOf(pattern string) string {
	return strings.NewReplacer("**", "any", "*", "any").Replace(pattern)
}
