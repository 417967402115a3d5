package changelog

import (
	"slices"
	"time"
)

// skew is how far apart an author's time of a write and the leader's may be. A large change to Nomad Variables takes minutes.
const skew = 15 * time.Minute

type write struct {
	Place
	name, is string
}

// Combine merges the logs, the newest entry first. Each of authored is one Ring of `netreap policy`, and is kept whole. Of
// the entries that the leader has seen, it keeps only the writes that no authored entry accounts for.
func Combine(seen []Entry, authored ...[]Entry) []Entry {
	all := slices.Concat(authored...)
	unmatched := map[write][]time.Time{}
	// forgotten has, for each place, the time before which its Ring no longer tells who wrote.
	forgotten := map[Place]time.Time{}
	for _, ring := range authored {
		for _, e := range ring {
			for _, t := range e.Policies {
				unmatched[write{e.Place, t.Name, t.Is}] = append(unmatched[write{e.Place, t.Name, t.Is}], e.Time)
			}
			if len(ring) >= Kept {
				forgotten[e.Place] = ring[0].Time
			}
		}
	}
	authors := len(all)
	for _, e := range seen {
		near := func(t time.Time) bool { return t.Sub(e.Time) < skew && (e.Late || e.Time.Sub(t) < skew) }
		partlyListed := slices.ContainsFunc(all[:authors], func(a Entry) bool { return a.More > 0 && a.Place == e.Place && near(a.Time) })
		listed := len(e.Policies)
		e.Number, e.Policies = 0, slices.DeleteFunc(slices.Clone(e.Policies), func(t Touch) bool {
			w := write{e.Place, t.Name, t.Is}
			at := slices.IndexFunc(unmatched[w], near)
			if at >= 0 {
				// An authored write accounts for only one seen write, since another tool may write the same value again.
				unmatched[w] = slices.Delete(unmatched[w], at, at+1)
			}
			return at >= 0
		})
		if (len(e.Policies) > 0 || listed == 0) && !partlyListed && !e.Time.Before(forgotten[e.Place]) {
			all = append(all, e)
		}
	}
	slices.SortStableFunc(all, func(a, b Entry) int { return a.Time.Compare(b.Time) })
	slices.Reverse(all)
	return all
}

// Overtaken returns the first of the later entries that touches one of e's policies, with that policy's name.
func Overtaken(e Entry, ring []Entry) (later Entry, name string, found bool) {
	names := map[string]bool{}
	for _, t := range e.Policies {
		names[t.Name] = true
	}
	for _, later := range ring {
		for _, t := range later.Policies {
			if later.Number > e.Number && later.Place == e.Place && names[t.Name] {
				return later, t.Name, true
			}
		}
	}
	return Entry{}, "", false
}
