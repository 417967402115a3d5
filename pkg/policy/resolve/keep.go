package resolve

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/netreap/netreap/pkg/report"
)

// obstacles are the IDs of the parts of one change that the node does not carry out.
type obstacles struct {
	// unsupported are valid policies that this agent cannot enforce. Nothing that the change drops goes.
	unsupported []string
	// invalid are new names with a value that no node takes, which only other
	// tools write. Edits go on, but a deletion may be the other half of a rename.
	invalid []string
	// leaving are deletions that have yet to be made. Edits wait for them.
	leaving []string
}

// refuses says whether the stored value is not enforced at all, not even as the older Netreap would read it.
func (a Accepted) refuses() bool {
	return a.Presence == Stored && a.Problem != nil && a.Problem.Enforcing != report.EnforcingLegacy
}

func (r resolver) isObstacle(id string) bool {
	return r.staysRefused(id) || r.accepted(id).Presence == Leaving || slices.Contains(r.Failed, id)
}

// staysRefused says whether the node refuses a policy, or refused it before it vanished, which may be an accident.
func (r resolver) staysRefused(id string) bool {
	a := r.accepted(id)
	_, known := r.Refused[id]
	return a.refuses() || known && (a.Presence == Leaving || a.Presence == Missing)
}

// findObstacles returns what the node does not carry out of a change, and brings Refused and Rejected up to date.
// A refusal that is known already belongs to an earlier change, and is no obstacle to this one.
func (r resolver) findObstacles(changed []string) (found obstacles) {
	for _, id := range changed {
		if rejection, was := r.Rejected[id]; was && !bytes.Equal(rejection.Rules, r.Accepted(id).Rules) {
			delete(r.Rejected, id)
		}
		a := r.accepted(id)
		if a.Presence == Leaving {
			found.leaving = append(found.leaving, id)
		}
		if !r.staysRefused(id) {
			delete(r.Refused, id)
		}
		if !a.refuses() {
			continue
		}
		switch revision, known := r.Refused[id]; {
		case known && revision == a.Problem.Revision:
		case a.Unsupported != nil:
			found.unsupported = append(found.unsupported, id)
		case a.Rules == nil:
			found.invalid = append(found.invalid, id)
		}
		r.Refused[id] = a.Problem.Revision
	}
	for id := range r.Refused {
		if r.Current && !r.staysRefused(id) {
			delete(r.Refused, id)
		}
	}
	return found
}

// keepDropped keeps the rules that a policy loses, if something is in the way of its change.
func (r resolver) keepDropped(id string, found obstacles) {
	a, enforced := r.accepted(id), r.Enforced(id)
	kept, keeps := r.Kept[id]
	if enforced.Rules == nil || a.Presence == Missing {
		return
	}
	waitsFor, stays := slices.Concat(found.unsupported, found.leaving, r.Failed), a.Rules
	if a.Presence != Stored {
		waitsFor, stays = slices.Concat(found.unsupported, found.invalid, r.successors(id), r.Failed), nil
	}
	if len(waitsFor) > 0 {
		// Any one obstacle keeps all the rules, so the list is cut short to keep the memory small.
		const enough = 16
		kept = Kept{Rules: enforced.Rules, For: slices.Concat(kept.For, waitsFor)}
		slices.Sort(kept.For)
		kept.For = slices.Compact(kept.For)
		kept.For = kept.For[:min(len(kept.For), enough)]
	} else if !keeps {
		return
	}
	if dropped := decode(kept.Rules).Without(decode(stays)); len(dropped) > 0 {
		r.Kept[id] = Kept{Rules: dropped.JSON(), For: kept.For}
	} else {
		delete(r.Kept, id)
	}
}

// successors finds a rename that was made in two changes. It returns the newer policies that
// share a subject with this one, and of which this agent can enforce no version.
func (r resolver) successors(id string) (ids []string) {
	old := r.Enforced(id)
	for other, revision := range r.Refused {
		a := r.accepted(other)
		if !a.refuses() || a.Unsupported == nil || a.Rules != nil || a.Problem.Source == old.Source && revision < old.Revision {
			continue
		}
		if subjects := decode(old.Rules).Subjects(); len(subjects.Without(decode(a.Unsupported).Subjects())) < len(subjects) {
			ids = append(ids, other)
		}
	}
	return ids
}

// Problems lists what the node does not enforce as it is stored: the refusals
// first, then the policies that keep rules for them. troubled are the IDs of the
// accepted policies that have a Problem. held are the IDs for Memory.Release.
func Problems(troubled []string, node Node, memory Memory) (problems []report.Problem, held []string) {
	r := resolver{node, memory}
	troubled = slices.AppendSeq(slices.Clone(troubled), maps.Keys(r.Rejected))
	slices.Sort(troubled)
	for _, id := range slices.Compact(troubled) {
		if a := r.accepted(id); a.Problem != nil {
			problems = append(problems, *a.Problem)
		}
	}
	slices.SortFunc(problems, report.NewestFirst)
	refusals := len(problems)
	for id, kept := range r.Kept {
		// Waiting for a deletion is not reported: its source does not count as applied meanwhile, which shows it already.
		cause := slices.IndexFunc(kept.For, func(other string) bool { return r.staysRefused(other) || r.accepted(other).Presence != Leaving })
		if cause < 0 {
			continue
		}
		record, enforcing := r.Enforced(id), report.EnforcingBoth
		if r.accepted(id).Presence != Stored {
			enforcing = report.EnforcingKept
		}
		held = append(held, id)
		problems = append(problems, report.Problem{
			Source: record.Source, Key: record.Key, Revision: record.Revision, Enforcing: enforcing,
			Reason: fmt.Sprintf("nothing is removed from it until this node has carried out the change to %q: mend or delete that policy, or run `netreap confirm`", kept.For[cause]),
		})
	}
	slices.SortFunc(problems[refusals:], report.NewestFirst)
	slices.Sort(held)
	return problems, held
}

// Instead has the rules that the node enforces in place of the troubled policies, by ID, as many as fit in a report.
// No store has those rules any more, so nothing else can tell a reader what is enforced.
func Instead(troubled []string, node Node) (rules map[string]json.RawMessage) {
	room := report.MaxInsteadBytes
	for _, id := range slices.Sorted(slices.Values(troubled)) {
		if record := node.Enforced(id); record.Rules != nil && len(id)+len(record.Rules) <= room {
			if rules == nil {
				rules = map[string]json.RawMessage{}
			}
			rules[id], room = record.Rules, room-len(id)-len(record.Rules)
		}
	}
	return rules
}
