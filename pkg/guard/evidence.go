package guard

import "time"

// Evidence is what a second source, which does not fail together with the first, says of an item that looks dead.
type Evidence int

const (
	// Unproven items go within the limit.
	Unproven Evidence = iota
	// Dead items go in any number.
	Dead
	// InUse items never go, even if they are released. One that stays so shows that the
	// first source is wrong, and then everything is held.
	InUse
)

// longestLag is how far the second source may be behind the first before that raises the alarm.
const longestLag = 30 * time.Second

const reasonInUse = "some are in use, so the kvstore has lost its agents' keys: agents write them again within minutes, or at their restart"

// note records the items that look dead now, and forgets all others. An item whose evidence has changed starts its grace period again.
func (g *Guard) note(now time.Time, dead []Item) {
	items := make(map[Item]*state, len(dead))
	for _, item := range dead {
		s := g.items[item]
		if s == nil {
			s = &state{since: now}
		}
		if g.Evidence != nil {
			if evidence := g.Evidence(item); evidence != s.evidence {
				s.since, s.evidence = now, evidence
			}
		}
		items[item] = s
	}
	g.items = items
}

// contradiction looks for an item that the first source calls dead and the second InUse. doubted says
// that this has lasted for the grace period, and disproved that it has also lasted for longestLag.
func (g *Guard) contradiction(now time.Time) (doubted, disproved bool) {
	for _, s := range g.items {
		if age := now.Sub(s.since); s.evidence == InUse && !s.released && age >= g.Grace {
			doubted, disproved = true, disproved || age >= longestLag
		}
	}
	return doubted, disproved
}
