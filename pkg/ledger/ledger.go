// Package ledger decides which version of each policy a node enforces. It
// does no I/O, and never drops a policy by itself: it lists what is missing,
// and the caller removes it once that is certain.
package ledger

import (
	"maps"
	"slices"

	"github.com/netreap/netreap/pkg/internal/parallel"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

// Ledger is not safe for concurrent use.
type Ledger struct {
	agent   policy.Agent
	sources map[string]*sourceState
	// The maps are by policy ID.
	inForce  map[string]policy.Record
	problems map[string]problem
	missing  map[string]struct{}
	touched  map[string]struct{}
}

type problem struct {
	report.Problem
	// unsupported is the stored rules, if they are valid and only this agent cannot enforce them.
	unsupported []byte
}

type sourceState struct {
	Source
	// listed says that the source has been read in full, and sealed that it has its Seal key or needs none.
	listed, sealed bool
	// skipped says that the source counts as listed although the credentials may not read it.
	skipped bool
	// deniedAlone says that the last read was denied, while the credentials worked for another source.
	deniedAlone bool
	revision    uint64
	digest      report.Digest
	// stored is by key.
	stored map[string]stored
	// values is like digest, with each value's sum in place of its revision.
	values report.Digest
}

type stored struct {
	id       string
	revision uint64
	// sum tells values apart after a restored store has reused a revision.
	sum uint64
}

// Change is what became of one stored value.
type Change struct {
	Key string
	// Record is the version to enforce from now on, or nil if that is unchanged.
	Record *policy.Record
	// Replaced is the version that Record replaces, if there was one.
	Replaced *policy.Record
	Problem  *report.Problem
	Warnings []string
}

// New starts from the last good versions. Each is missing until its source shows it.
func New(agent policy.Agent, sources []Source, lastGood []policy.Record) *Ledger {
	l := &Ledger{
		agent:    agent,
		sources:  map[string]*sourceState{},
		inForce:  make(map[string]policy.Record, len(lastGood)),
		problems: map[string]problem{},
		touched:  map[string]struct{}{},
		missing:  map[string]struct{}{},
	}
	for _, source := range sources {
		l.sources[source.Name] = &sourceState{Source: source, sealed: source.Seal == "", stored: map[string]stored{}}
	}
	for _, record := range lastGood {
		l.Adopt(record)
	}
	return l
}

// Adopt takes over rules that are already in force, unless the policy is known.
func (l *Ledger) Adopt(record policy.Record) bool {
	if _, known := l.inForce[record.ID]; known {
		return false
	}
	l.inForce[record.ID] = record
	if problem, stored := l.problems[record.ID]; stored {
		problem.Enforcing = report.EnforcingLastGood
		l.problems[record.ID] = problem
	} else {
		l.missing[record.ID] = struct{}{}
	}
	return true
}

// Apply takes one step of a source's watch.
func (l *Ledger) Apply(sourceName string, update store.Update) []Change {
	return l.Take(Step{Source: sourceName, Update: update})
}

// Take is Apply for a step that may come from Judge.
func (l *Ledger) Take(step Step) []Change {
	source, update, verdicts := l.sources[step.Source], step.Update, step.verdicts
	if update.Full {
		source.listed, source.skipped, source.deniedAlone = true, false, false
	}
	if update.Full && len(source.stored) > 0 {
		present := make(map[string]bool, len(update.Entries))
		for _, entry := range update.Entries {
			present[entry.Key] = true
		}
		for key := range source.stored {
			if !present[key] {
				l.forget(source, key)
			}
		}
	}
	for _, key := range update.Deleted {
		l.forget(source, key)
	}
	source.revision = update.Revision
	if source.Seal != "" && (update.Full || slices.Contains(update.Deleted, source.Seal)) {
		source.sealed = false
	}

	fresh := make([]int, 0, len(update.Entries))
	for i, entry := range update.Entries {
		source.sealed = source.sealed || entry.Key == source.Seal
		id, ok := source.Identify(entry)
		if !ok {
			l.forget(source, entry.Key)
			continue
		}
		now := stored{id: id, revision: entry.Revision, sum: report.Sum(entry.Value)}
		if source.stored[entry.Key] == now {
			continue
		}
		l.forget(source, entry.Key)
		source.stored[entry.Key] = now
		source.digest.Toggle(entry.Key, entry.Revision)
		source.values.Toggle(entry.Key, now.sum)
		fresh = append(fresh, i)
	}

	if verdicts == nil || step.agent != l.agent {
		verdicts = make([]verdict, len(update.Entries))
		parallel.Each(len(fresh), func(i int) { verdicts[fresh[i]] = judge(source.Source, update.Entries[fresh[i]], l.agent) })
	}
	changes := make([]Change, len(fresh))
	for i, at := range fresh {
		changes[i] = l.settle(source, update.Entries[at], verdicts[at])
	}
	return changes
}

func (l *Ledger) forget(source *sourceState, key string) {
	old, ok := source.stored[key]
	if !ok {
		return
	}
	delete(source.stored, key)
	source.values.Toggle(key, old.sum)
	source.digest.Toggle(key, old.revision)
	delete(l.problems, old.id)
	l.touched[old.id] = struct{}{}
	if _, ok := l.inForce[old.id]; ok {
		l.missing[old.id] = struct{}{}
	}
}

func (l *Ledger) settle(source *sourceState, entry store.Entry, v verdict) Change {
	id := source.stored[entry.Key].id
	delete(l.missing, id)
	delete(l.problems, id)
	l.touched[id] = struct{}{}
	old, held := l.inForce[id]
	change := Change{Key: entry.Key}

	// A value that only the older Netreap's lenient parser takes never replaces a good
	// version. It is enforced only for a policy that has never had one.
	accepted := v.rules != nil && (v.fault == "" || !held || old.Legacy)
	if accepted {
		record := policy.Record{ID: id, Source: source.Name, Key: entry.Key, Revision: entry.Revision, Legacy: v.fault != "", Rules: v.rules}
		change.Warnings = v.warnings
		if !held || !old.Equal(record) {
			l.inForce[id] = record
			change.Record = &record
			if held {
				change.Replaced = new(old)
			}
		}
	}
	if v.fault == "" {
		return change
	}
	found := report.Problem{Source: source.Name, Key: entry.Key, Revision: entry.Revision, Reason: v.fault}
	switch {
	case accepted:
		found.Enforcing = report.EnforcingLegacy
	case !held:
		found.Enforcing = report.EnforcingNothing
	case enforceable(old.Rules, l.agent):
		found.Enforcing = report.EnforcingLastGood
	default:
		found.Enforcing = report.EnforcingNarrowed
	}
	l.problems[id] = problem{found, v.unsupported}
	change.Problem = &found
	return change
}

// Record is the version of a policy that is in force, if there is one.
func (l *Ledger) Record(id string) (policy.Record, bool) {
	record, inForce := l.inForce[id]
	return record, inForce
}

// Refuse marks the version in force as bad, because the agent has turned it down.
// lastGood is the version to enforce instead, or nil for none.
func (l *Ledger) Refuse(id, reason string, lastGood *policy.Record) report.Problem {
	refused := l.inForce[id]
	found := report.Problem{Source: refused.Source, Key: refused.Key, Revision: refused.Revision, Reason: reason, Enforcing: report.EnforcingLastGood}
	_, missing := l.missing[id]
	if lastGood != nil {
		l.inForce[id] = *lastGood
	} else {
		l.Remove(id)
		found.Enforcing = report.EnforcingNothing
	}
	// A problem ends when the stored value changes, so that of a missing policy would never end.
	if !missing {
		l.problems[id] = problem{Problem: found}
	}
	l.touched[id] = struct{}{}
	return found
}

// Len counts the policies in force.
func (l *Ledger) Len() int { return len(l.inForce) }

// Records lists the policies in force, in no order.
func (l *Ledger) Records() []policy.Record { return slices.Collect(maps.Values(l.inForce)) }

// Problems lists what is not enforced as written, the newest first.
func (l *Ledger) Problems() []report.Problem {
	var problems []report.Problem
	for _, p := range l.problems {
		problems = append(problems, p.Problem)
	}
	slices.SortFunc(problems, report.NewestFirst)
	return problems
}

// Problem says why a policy is not enforced as written, or is nil. unsupported
// is the stored rules, if they are valid and only this agent cannot enforce them.
func (l *Ledger) Problem(id string) (found *report.Problem, unsupported []byte) {
	if p, ok := l.problems[id]; ok {
		return new(p.Problem), p.unsupported
	}
	return nil, nil
}

// Touched lists the IDs of the policies that may have changed in any way since the last call.
func (l *Ledger) Touched() []string {
	ids := slices.Collect(maps.Keys(l.touched))
	l.touched = map[string]struct{}{}
	return ids
}
