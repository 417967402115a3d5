package overview

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/netreap/netreap/pkg/ledger"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

// Policy is a stored policy, read as a new node with the newest agent would.
type Policy struct {
	Name     string `json:"name"`
	Source   string `json:"source"`
	Key      string `json:"key"`
	Revision uint64 `json:"revision"`
	// Fault is why it is not good as written. It may still have Rules, as the older Netreap read them.
	Fault string       `json:"fault,omitempty"`
	Rules policy.Rules `json:"-"`
}

// Policies are all that are stored, by name.
type Policies struct {
	List []Policy
	// Unread names the sources that the credentials may not read.
	Unread  []string
	sources map[string]report.Source
}

// Policies reads every source. Like a node, it goes on without one that it may not read, if it may read another.
func (s Stores) Policies(ctx context.Context) (Policies, error) {
	result := Policies{sources: map[string]report.Source{}}
	book := ledger.New(policy.Newest(), s.Sources, nil)
	for _, source := range s.Sources {
		from := s.PolicyStore
		if source.Name == report.SourceVariables {
			from = s.KV
		}
		entries, revision, err := from.List(ctx, source.Prefix)
		if errors.Is(err, store.ErrDenied) && len(result.Unread)+1 < len(s.Sources) {
			result.Unread = append(result.Unread, source.Prefix)
			continue
		} else if err != nil {
			return result, fmt.Errorf("reading %s in %s: %w", source.Prefix, from.Kind(), err)
		}
		for _, change := range book.Apply(source.Name, store.Update{Full: true, Entries: entries, Revision: revision}) {
			p := Policy{Source: source.Name, Key: change.Key}
			p.Name, _ = source.Identify(store.Entry{Key: change.Key})
			if problem := change.Problem; problem != nil {
				p.Revision, p.Fault = problem.Revision, problem.Reason
			}
			if record := change.Record; record != nil {
				p.Revision = record.Revision
				if p.Rules, err = policy.Decode(record.Rules); err != nil {
					return result, fmt.Errorf("policy %q: %w", p.Name, err)
				}
			}
			result.List = append(result.List, p)
		}
		settled := book.Settled()[source.Name]
		settled.Store, settled.Prefix = from.Kind(), source.Prefix
		result.sources[source.Name] = settled
	}
	slices.SortFunc(result.List, func(a, b Policy) int { return strings.Compare(a.Name, b.Name) })
	return result, nil
}

// Rules is the policies as explain.New takes them.
func (p Policies) Rules() map[string]policy.Rules {
	rules := make(map[string]policy.Rules, len(p.List))
	for _, one := range p.List {
		rules[one.Name] = one.Rules
	}
	return rules
}

// Current says whether a node has taken in just these policies. It may have refused some.
func (p Policies) Current(node report.Node) bool {
	for name, source := range node.Sources {
		if _, read := p.sources[name]; !read && source.Digest != (report.Digest{}).String() {
			return false
		}
	}
	for name, source := range p.sources {
		if theirs, reads := node.Sources[name]; theirs.Digest != source.Digest && (reads || source.Digest != (report.Digest{}).String()) {
			return false
		}
	}
	return len(node.Sources) > 0
}

// reached says whether a node has taken in this revision of the policy, or a later one.
func (p Policies) reached(one Policy, node report.Node) bool {
	ours, theirs := p.sources[one.Source], node.Sources[one.Source]
	return theirs.Store == ours.Store && theirs.Prefix == ours.Prefix && (theirs.Digest == ours.Digest || theirs.Revision >= one.Revision)
}

// Doubts says how what nodes enforce may differ from what is stored.
func (p Policies) Doubts(fleet Fleet) []string {
	var doubts, differing []string
	for _, prefix := range p.Unread {
		doubts = append(doubts, fmt.Sprintf("the credentials may not read %s, so its policies are left out", prefix))
	}
	for _, one := range p.List {
		if one.Fault != "" {
			doubts = append(doubts, fmt.Sprintf("policy %q is not good as stored, so nodes may enforce an earlier version: %s", one.Name, one.Fault))
		}
	}
	for _, node := range fleet.Reports {
		refuses := node.ProblemCount > 0 && len(doubts) == len(p.Unread)
		if refuses || !p.Current(node) {
			differing = append(differing, node.Name)
		}
	}
	if len(differing) > 0 {
		doubts = append(doubts, fmt.Sprintf("these are not just the policies enforced on %s: see `netreap policy status`, and check --policy-store and --policies-prefix", Some(differing)))
	}
	return doubts
}

// Some lists a few names, and counts the rest.
func Some(names []string) string {
	const few = 5
	if len(names) <= few {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:few], ", "), len(names)-few)
}
