package mirror

import (
	"maps"
	"slices"
	"time"

	"github.com/netreap/netreap/pkg/policy/change"
)

// Progress says how far each open change had got, by its ID, and since when.
type Progress map[string]progress

type progress struct {
	// written is the sum of the change's writes that Nomad has and the mirror lacks.
	written change.Write
	since   time.Time
}

// Plan is what to do after a round.
type Plan struct {
	// Writes must reach the nodes as one change.
	Writes []Write
	// Finish says that Writes complete what an earlier leader began, so that the mirror's journal can be emptied.
	Finish bool
	// Complete says that after Writes the mirror holds every variable, and no open change holds one back.
	Complete bool
	// Outdated says that Nomad changed during the round, so that the next list will differ.
	Outdated bool
	// Waiting names the variables that differ and are left as they are.
	Waiting []string
	// Stalled are the open changes that have stopped writing, by namespace.
	Stalled map[string][]change.Change
	// Recheck, unless it is zero, is when a change will count as stalled if Nomad stays quiet.
	Recheck time.Time
	// Progress is for the next round's Decide.
	Progress Progress
}

// Decide picks the variables that can be mirrored without showing part of a change.
func Decide(r Round, last Progress, now time.Time) Plan {
	p := Plan{Complete: true, Stalled: map[string][]change.Change{}, Progress: Progress{}}
	for _, v := range r.Lost {
		// A lost variable is marked as orphaned at once, whatever change is open:
		// Nomad's index soon passes the old ones, and hides the loss.
		if !v.Mirrored.Orphaned {
			p.Writes = append(p.Writes, v.orphan())
		}
	}
	anyFailed := slices.ContainsFunc(slices.Collect(maps.Values(r.Namespaces)), func(n *Namespace) bool { return n.has(Failed) })
	for _, name := range slices.Sorted(maps.Keys(r.Namespaces)) {
		n := r.Namespaces[name]
		// The list may have caught a change half way that has ended since.
		outdated := n.JournalIndex > r.Index || n.has(Outdated)
		// An open change may have overwritten a variable of the change before it, whose other variables must then wait too.
		writing := p.follow(name, n, last, now)
		// A policy that cannot be read may belong to a change with others, or be the new name of one that is gone.
		partial := n.hasUnreadable() || anyFailed && n.has(Gone, Deleted)
		p.Outdated = p.Outdated || outdated
		p.Complete = p.Complete && !outdated && !partial && !writing && !slices.ContainsFunc(n.Variables, n.isHeld)

		for _, v := range n.Variables {
			switch {
			case v.Found == Deleted && v.Revision == 0:
				// The mirror lacks it already.
			case outdated || writing || n.isHeld(v) || !v.readable() || partial && (v.removed() || n.changedSince(v)):
				p.Waiting = append(p.Waiting, v.mirrorName())
			default:
				p.Writes = append(p.Writes, v.write())
			}
		}
	}
	p.Finish = len(r.Unfinished.Open) > 0 && (len(p.Waiting) == 0 || !r.Unfinished.Touches(p.Waiting))
	return p
}

// follow records how far a namespace's open changes have got, and says whether one is still writing.
func (p *Plan) follow(name string, n *Namespace, last Progress, now time.Time) (writing bool) {
	for _, c := range n.Journal.Open {
		current, only := progress{since: now}, change.Journal{Open: []change.Change{c}}
		for _, v := range n.Variables {
			if w, known := v.inNomad(); known {
				if _, listed := only.Find(w); listed {
					current.written += w
				}
			}
		}
		if before, seen := last[c.ID]; seen && before.written == current.written {
			current = before
		}
		p.Progress[c.ID] = current
		stalls := current.since.Add(change.Stall)
		if !now.Before(stalls) {
			p.Stalled[name] = append(p.Stalled[name], c)
			continue
		}
		writing = true
		if p.Recheck.IsZero() || stalls.Before(p.Recheck) {
			p.Recheck = stalls
		}
	}
	return writing
}

func (n *Namespace) has(findings ...Finding) bool {
	return slices.ContainsFunc(n.Variables, func(v Variable) bool { return slices.Contains(findings, v.Found) })
}

// hasUnreadable says whether some variable could not be read. A hidden variable that no
// change can have written does not count, so that it holds up no other.
func (n *Namespace) hasUnreadable() bool {
	return n.has(Failed, Denied) || slices.ContainsFunc(n.Variables, func(v Variable) bool { return v.Found == Hidden && n.changedSince(v) })
}

// changedSince says whether a change began or ended after the version that the
// mirror has, or after the creation of a variable that it lacks. If none did, v is part of none.
func (n *Namespace) changedSince(v Variable) bool {
	if v.Revision == 0 || v.Mirrored.Orphaned {
		return n.JournalIndex > v.Listed.CreateIndex
	}
	return n.JournalIndex > v.Mirrored.ModifyIndex
}

// isHeld says whether an open change lists what Nomad has of v.
func (n *Namespace) isHeld(v Variable) bool {
	w, known := v.inNomad()
	_, listed := n.Journal.Find(w)
	return known && listed
}

// inNomad is the write that left the variable as it was found, as its namespace's journal would list it.
func (v Variable) inNomad() (w change.Write, known bool) {
	if v.Found == Stored {
		return change.Put(v.Name, []byte(v.Policy)), true
	}
	return change.Delete(v.Name), v.readable() || v.Found == Deleting
}

func (v Variable) readable() bool { return v.Found == Stored || v.Found == NoItem || v.removed() }

func (v Variable) removed() bool { return v.Found == Gone || v.Found == Deleted }
