// Package ledger decides which version of each policy a node enforces. It
// does no I/O, and never drops a policy by itself: it lists what is missing,
// and the caller removes it once that is certain.
package ledger

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/netreap/netreap/pkg/internal/parallel"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policydir"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

// Ledger is not safe for concurrent use.
type Ledger struct {
	agent   policy.Agent
	sources map[string]*sourceState
	// The maps are by policy ID.
	inForce  map[string]policydir.Record
	problems map[string]report.Problem
	missing  map[string]struct{}
}

type sourceState struct {
	Source
	listed, sealed bool
	revision       uint64
	digest         report.Digest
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
	Record *policydir.Record
	// Replaced is the version that Record replaces, if there was one.
	Replaced *policydir.Record
	Problem  *report.Problem
	Warnings []string
}

// New starts from the last good versions. Each is missing until its source shows it.
func New(agent policy.Agent, sources []Source, lastGood []policydir.Record) *Ledger {
	l := &Ledger{
		agent:    agent,
		sources:  map[string]*sourceState{},
		inForce:  make(map[string]policydir.Record, len(lastGood)),
		problems: map[string]report.Problem{},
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
func (l *Ledger) Adopt(record policydir.Record) bool {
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
	source.listed = source.listed || update.Full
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
	if _, ok := l.inForce[old.id]; ok {
		l.missing[old.id] = struct{}{}
	}
}

func (l *Ledger) settle(source *sourceState, entry store.Entry, v verdict) Change {
	id := source.stored[entry.Key].id
	delete(l.missing, id)
	delete(l.problems, id)
	old, held := l.inForce[id]
	change := Change{Key: entry.Key}

	// The older Netreap's reading never replaces a good version, but it follows
	// the edits of a policy that never had one.
	accepted := v.rules != nil && (v.fault == "" || !held || old.Legacy)
	if accepted {
		record := policydir.Record{ID: id, Source: source.Name, Key: entry.Key, Revision: entry.Revision, Legacy: v.fault != "", Rules: v.rules}
		change.Warnings = v.warnings
		if !held || !sameRecord(old, record) {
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
	problem := report.Problem{Source: source.Name, Key: entry.Key, Revision: entry.Revision, Reason: v.fault}
	switch {
	case accepted:
		problem.Enforcing = report.EnforcingLegacy
	case !held:
		problem.Enforcing = report.EnforcingNothing
	case enforceable(old.Rules, l.agent):
		problem.Enforcing = report.EnforcingLastGood
	default:
		problem.Enforcing = report.EnforcingNarrowed
	}
	l.problems[id] = problem
	change.Problem = &problem
	return change
}

func sameRecord(a, b policydir.Record) bool {
	return a.Key == b.Key && a.Revision == b.Revision && a.Legacy == b.Legacy && bytes.Equal(a.Rules, b.Rules)
}

// Excuse goes on without a source that the credentials may not read, and says
// whether it did. It will only if the node has no policy from that source and
// the older Netreap's other source, in the same store, has some: the
// credentials were then made for that one.
func (l *Ledger) Excuse(sourceName string) bool {
	source := l.sources[sourceName]
	others := false
	for _, other := range l.sources {
		others = others || (other != source && other.Legacy && source.Legacy && len(other.stored) > 0)
	}
	for _, record := range l.inForce {
		if record.Source == sourceName {
			return false
		}
	}
	source.listed = source.listed || others
	return source.listed
}

// Complete says whether every source has been read in full.
func (l *Ledger) Complete() bool {
	for _, source := range l.sources {
		if !source.listed || !source.sealed {
			return false
		}
	}
	return true
}

// Missing lists the policies in force that their sources no longer show. It
// is empty until the ledger is Complete.
func (l *Ledger) Missing() []policydir.Record {
	if !l.Complete() {
		return nil
	}
	records := make([]policydir.Record, 0, len(l.missing))
	for id := range l.missing {
		records = append(records, l.inForce[id])
	}
	return records
}

// Unconfirmed says whether a policy is in force that no source has shown.
func (l *Ledger) Unconfirmed(id string) bool {
	_, missing := l.missing[id]
	return missing
}

// Beside counts the policies in force from the same sources as records.
func (l *Ledger) Beside(records []policydir.Record) (count int) {
	sources := map[string]bool{}
	for _, record := range records {
		sources[record.Source] = true
	}
	if len(sources) == 0 {
		return 0
	}
	for _, record := range l.inForce {
		if sources[record.Source] {
			count++
		}
	}
	return count
}

// Remove ends a missing policy.
func (l *Ledger) Remove(id string) {
	delete(l.missing, id)
	delete(l.inForce, id)
	delete(l.problems, id)
}

// Keep reports a missing policy that stays in force, and why. It says whether that is news.
func (l *Ledger) Keep(record policydir.Record, reason string) bool {
	_, known := l.problems[record.ID]
	l.problems[record.ID] = report.Problem{
		Source: record.Source, Key: record.Key, Revision: record.Revision, Reason: reason, Enforcing: report.EnforcingLastGood,
	}
	return !known
}

// Record is the version of a policy that is in force, if there is one.
func (l *Ledger) Record(id string) (policydir.Record, bool) {
	record, inForce := l.inForce[id]
	return record, inForce
}

// Refuse makes a bad value of the version in force, which the agent has turned
// down. The version to enforce instead is lastGood, or with nil there is none.
func (l *Ledger) Refuse(id, reason string, lastGood *policydir.Record) report.Problem {
	refused := l.inForce[id]
	problem := report.Problem{Source: refused.Source, Key: refused.Key, Revision: refused.Revision, Reason: reason, Enforcing: report.EnforcingLastGood}
	_, missing := l.missing[id]
	if lastGood != nil {
		l.inForce[id] = *lastGood
	} else {
		l.Remove(id)
		problem.Enforcing = report.EnforcingNothing
	}
	// A problem ends when its stored value changes, so there must be one.
	if !missing {
		l.problems[id] = problem
	}
	return problem
}

// Len counts the policies in force.
func (l *Ledger) Len() int { return len(l.inForce) }

// Records lists the policies in force, in no order.
func (l *Ledger) Records() []policydir.Record { return slices.Collect(maps.Values(l.inForce)) }

// Problems lists what is not enforced as written, the newest first.
func (l *Ledger) Problems() []report.Problem {
	return slices.SortedFunc(maps.Values(l.problems), func(a, b report.Problem) int {
		return cmp.Or(cmp.Compare(b.Revision, a.Revision), cmp.Compare(a.Key, b.Key))
	})
}

// Settled gives the state of each source that the policies in force agree
// with, but for Problems. A source with a removal outstanding is not among them.
func (l *Ledger) Settled() map[string]report.Source {
	settled := map[string]report.Source{}
	for name, source := range l.sources {
		if source.listed && source.sealed {
			settled[name] = report.Source{Prefix: source.Prefix, Revision: source.revision, Digest: source.digest.String(), Values: source.values.String()}
		}
	}
	for id := range l.missing {
		if _, reported := l.problems[id]; !reported {
			delete(settled, l.inForce[id].Source)
		}
	}
	return settled
}
