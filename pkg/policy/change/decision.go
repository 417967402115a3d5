package change

import (
	"slices"
	"time"

	"github.com/netreap/netreap/pkg/store"
)

// leftoverAge is when a change that holds nothing back is taken for a dead writer's.
const leftoverAge = 10 * time.Minute

// Decision names the policies that are now stored as a writer wants them, whether or
// not it had to write them. No earlier change may hold them back any longer.
type Decision struct {
	Names []string
	// All says that the writer also wants every other policy absent.
	All bool
	// Wanted is how the writer has left them. If the store says otherwise, another
	// writer is at work, and the decision is out of date: it then releases nothing.
	Wanted []Write
}

func removals(names []string) map[Write]bool {
	set := make(map[Write]bool, len(names))
	for _, name := range names {
		set[Delete(name)] = true
	}
	return set
}

// scope identifies a set of names, and is 0 for none.
func scope(names []string) (sum uint32) {
	for w := range removals(names) {
		sum += uint32(w >> 32)
	}
	return sum
}

// Touches says whether an open change may have a write to one of these policies.
func (j Journal) Touches(names []string) bool {
	named := removals(names)
	return slices.ContainsFunc(j.Open, func(c Change) bool {
		return c.Unlisted || slices.ContainsFunc(c.Writes, func(w Write) bool { return named[w.removal()] })
	})
}

// HasOld says whether a change has been open for so long that its writer is taken for dead.
func (j Journal) HasOld(now time.Time) bool {
	return slices.ContainsFunc(j.Open, func(c Change) bool { return c.isOld(now) })
}

func (c Change) isOld(now time.Time) bool { return now.Sub(c.Time) > leftoverAge }

// after returns the journal that is left by a decision, given all the folder's policies.
//
// A change ends once all its writes are stored. Until then it gives up only the
// decided policies, and goes on holding back its other writes, since they may be
// safe only together with one that is missing.
func (j Journal) after(d Decision, policies map[string]store.Entry, now time.Time) Journal {
	stored, named := contentsOf(policies), removals(d.Names)
	outdated := slices.ContainsFunc(d.Wanted, stored.lacks)
	for name := range policies {
		outdated = outdated || d.All && !named[Delete(name)]
	}
	if outdated {
		d, named = Decision{}, nil
	}
	if d.All {
		return Journal{}
	}
	decided := func(w Write) bool { return named[w.removal()] }
	var left Journal
	for _, c := range slices.Backward(j.Open) {
		if c.Unlisted {
			if c.Scope == 0 || c.Scope != scope(d.Names) {
				left.Open = append(left.Open, c)
			}
			continue
		}
		complete := !slices.ContainsFunc(c.Writes, stored.lacks)
		abandoned := slices.ContainsFunc(c.Writes, decided) || c.isOld(now)
		c.Writes = slices.DeleteFunc(slices.Clone(c.Writes), func(w Write) bool { return decided(w) && stored.shows(w) })
		holds := slices.ContainsFunc(c.Writes, stored.shows)
		// A second run that has written the rest of this change relies on it to hold back the first part.
		if complete && !left.lists(c.Writes) || !holds && abandoned {
			continue
		}
		left.Open = append(left.Open, c)
	}
	slices.Reverse(left.Open)
	return left
}

// lists says whether any of the writes is part of an open change.
func (j Journal) lists(writes Writes) bool {
	return slices.ContainsFunc(writes, func(w Write) bool {
		_, listed := j.Find(w)
		return listed
	})
}
