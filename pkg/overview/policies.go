package overview

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/netreap/netreap/pkg/ledger"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/change"
	"github.com/netreap/netreap/pkg/policy/progress"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

// Policy is a stored policy, read as the newest agent would. If it is not good, it has the rules that nodes enforce in its place.
type Policy struct {
	Name     string `json:"name"`
	Source   string `json:"source"`
	Key      string `json:"key"`
	Revision uint64 `json:"revision"`
	// Fault is why it is not good as written. It may still have Rules, as the older Netreap read them.
	Fault string       `json:"fault,omitempty"`
	Rules policy.Rules `json:"-"`
	// Earlier says that Rules are those of the earlier version that the nodes enforce. Unsure says that what they enforce is not known.
	Earlier bool `json:"earlier,omitempty"`
	Unsure  bool `json:"unsure,omitempty"`
	// Nodes is set for a job's own policy. They are those that run the job, and carry it.
	Nodes []string `json:"nodes,omitempty"`
}

// Policies are all that are stored, by name.
type Policies struct {
	List []Policy
	// Unread names the sources that the credentials may not read.
	Unread     []string
	sources    map[string]progress.State
	unfinished []change.Unfinished
	// jobs are the hashes of the jobs' own policies.
	jobs []string
}

// Policies reads every source. Like a node, it goes on without one that it may not read, if it may read another.
func (s Stores) Policies(ctx context.Context) (Policies, error) {
	var all []Policy
	result, err := s.eachPolicy(ctx, func(one Policy) error {
		all = append(all, one)
		return nil
	})
	slices.SortFunc(all, byName)
	result.List = all
	return result, err
}

func byName(a, b Policy) int { return strings.Compare(a.Name, b.Name) }

// eachPolicy is Policies for an operator, whose memory may not hold every policy's parsed rules.
// It calls visit with each, in no order. The result lists only those with a fault, and without their rules.
func (s Stores) eachPolicy(ctx context.Context, visit func(Policy) error) (Policies, error) {
	const parsedAtOnce = 500
	result := Policies{sources: map[string]progress.State{}}
	// Only a bad policy needs the reports. They are read after it, so that they are no older than it is.
	fleet := sync.OnceValues(func() (Fleet, error) { return s.Fleet(ctx) })
	for _, source := range s.Sources {
		from := s.holderOf(source)
		entries, revision, err := from.List(ctx, source.Prefix)
		if errors.Is(err, store.ErrDenied) && len(result.Unread)+1 < len(s.Sources) {
			result.Unread = append(result.Unread, source.Prefix)
			continue
		} else if err != nil {
			return result, fmt.Errorf("reading %s in %s: %w", source.Prefix, from.Kind(), err)
		}
		result.sources[source.Name] = progress.Observe(source, from.Kind(), entries, revision)
		result.unfinished = append(result.unfinished, result.sources[source.Name].Unfinished...)
		// Without the journal, the ledger reads every policy as it is stored.
		entries = slices.DeleteFunc(entries, func(entry store.Entry) bool {
			_, isPolicy := source.Identify(entry)
			return !isPolicy && entry.Key == source.Prefix
		})
		for batch := range slices.Chunk(entries, parsedAtOnce) {
			read, err := parse(source, batch)
			if err := cmp.Or(err, ctx.Err()); err != nil {
				return result, err
			}
			clear(batch) // Their memory can go before the rest has been read.
			for _, one := range read {
				if one.Fault != "" {
					reports, err := fleet()
					one = one.asEnforcedBy(reports)
					one.Unsure = one.Unsure || err != nil
				}
				if err := visit(one); err != nil {
					return result, err
				}
				if one.Rules = nil; one.Fault != "" {
					result.List = append(result.List, one)
				}
			}
		}
	}
	own, err := s.JobPolicies(ctx)
	for i := 0; i < len(own) && err == nil; i++ {
		result.jobs, err = append(result.jobs, own[i].Key), visit(own[i])
	}
	if err != nil {
		return result, err
	}
	if s.Variables != nil {
		// The mirror is what nodes enforce, so the answer stands even if Nomad gives none.
		unmirrored, _ := s.Variables.Unfinished(ctx)
		result.unfinished = append(result.unfinished, unmirrored...)
	}
	slices.SortFunc(result.List, byName)
	return result, nil
}

func (s Stores) holderOf(source ledger.Source) Reader {
	if source.InKVStore {
		return s.KV
	}
	return s.PolicyStore
}

// asEnforcedBy gives a policy that is not good the rules that all nodes enforce in its place, if they agree and say which.
func (p Policy) asEnforcedBy(fleet Fleet) Policy {
	var agreed []byte
	// The agents of silent operators go on enforcing what they have.
	p.Unsure = len(fleet.Reports) == 0 && len(fleet.Silent) > 0
	for i, node := range fleet.Reports {
		rules, said := node.Instead[p.Name]
		asRead := slices.ContainsFunc(node.Problems, func(problem report.Problem) bool {
			return problem.Source == p.Source && problem.Key == p.Key && (problem.Enforcing == report.EnforcingNothing || problem.Enforcing == report.EnforcingLegacy)
		})
		if asRead {
			rules = nil
		}
		if !said && !asRead || i > 0 && !bytes.Equal(rules, agreed) {
			p.Unsure = true
			return p
		}
		agreed = rules
	}
	if agreed != nil {
		rules, err := policy.Decode(agreed)
		p.Rules, p.Earlier, p.Unsure = rules, err == nil, err != nil
	}
	return p
}

func parse(source ledger.Source, entries []store.Entry) (read []Policy, err error) {
	for _, taken := range ledger.New(policy.Newest(), []ledger.Source{source}, nil).Apply(source.Name, store.Update{Entries: entries}) {
		p := Policy{Source: source.Name, Key: taken.Key}
		p.Name, _ = source.Identify(store.Entry{Key: taken.Key})
		if problem := taken.Problem; problem != nil {
			p.Revision, p.Fault = problem.Revision, problem.Reason
		}
		if record := taken.Record; record != nil {
			p.Revision = record.Revision
			if p.Rules, err = policy.Decode(record.Rules); err != nil {
				return nil, fmt.Errorf("policy %q: %w", p.Name, err)
			}
		}
		read = append(read, p)
	}
	return read, nil
}

// Rules is the policies as explain.New takes them.
func (p Policies) Rules() map[string]policy.Rules {
	rules := make(map[string]policy.Rules, len(p.List))
	for _, one := range p.List {
		rules[one.Name] = one.Rules
	}
	return rules
}

// Some lists a few names, and counts the rest.
func Some(names []string) string {
	const few = 5
	if len(names) <= few {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:few], ", "), len(names)-few)
}
