// Package guard stands between finding something dead and removing it.
package guard

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/netreap/netreap/pkg/report"
)

// Limit trips when more than Count things, and more than Percent of all, would go.
type Limit struct {
	Count   int
	Percent int
}

// Item is something that looks dead. At another Version it is another item.
type Item struct {
	Name    string
	Version uint64
}

// Guard decides, look after look, which items may be removed.
type Guard struct {
	// Kind names the items, in the plural.
	Kind  string
	Limit Limit
	// Grace is how long an item must have looked dead.
	Grace time.Duration
	// Quiet makes a verdict wait until no item was added for this long, so that
	// things that go one by one are counted together. It waits at most maxQuiets times that.
	Quiet time.Duration
	// Memory is how long what was let go still counts towards the limit, unless
	// something has taken its place. So a script that deletes things slowly, one by one, still trips the limit.
	Memory time.Duration
	// Suspect, if set, names the items that are held whatever their count, and with them all that would go at the same time.
	Suspect func(Item) bool
	// Evidence, if set, says what else is known of an item.
	Evidence func(Item) Evidence
	// Spared is how many more looked dead and were left out on a doubt. They count towards the limit.
	Spared int

	gone  map[Item]departure
	items map[Item]*state
	hold  *report.Hold
}

const (
	maxQuiets  = 10
	sampleSize = 5
)

type departure struct {
	at    time.Time
	total int
}

type state struct {
	since          time.Time
	evidence       Evidence
	held, released bool
}

// Judge takes a complete, fresh look: the items that look dead, of total. It
// returns those that may go now, which never includes one seen for the first time.
//
// An item stays held until it is released or lives again, so that putting back
// half of what was lost does not let the other half go.
func (g *Guard) Judge(now time.Time, dead []Item, total int) []Item {
	earlier := g.items
	g.note(now, dead)
	items := g.items
	doubted, disproved := g.contradiction(now)
	var due, ripe, counted []Item
	var oldest, newest time.Time
	held, proven := 0, 0
	for _, item := range dead {
		s := items[item]
		isRipe := earlier[item] != nil && now.Sub(s.since) >= g.Grace
		if s.released {
			if s.evidence != InUse {
				due = append(due, item)
			}
			continue
		}
		if s.evidence == Dead && !doubted {
			if s.held, proven = false, proven+1; isRipe {
				due = append(due, item)
			}
			continue
		}
		counted = append(counted, item)
		if s.held {
			held++
			continue
		}
		if oldest.IsZero() || s.since.Before(oldest) {
			oldest = s.since
		}
		if s.since.After(newest) {
			newest = s.since
		}
		if isRipe {
			ripe = append(ripe, item)
		}
	}
	lost := g.lost(now, total)
	going := len(counted) + lost + g.Spared

	switch settled := now.Sub(newest) >= g.Quiet || now.Sub(oldest) >= maxQuiets*g.Quiet; {
	case len(ripe) == 0 || !settled || doubted && !disproved:
	case disproved, going > g.Limit.Count && going*100 > (total+lost-proven)*g.Limit.Percent,
		g.Suspect != nil && slices.ContainsFunc(ripe, g.Suspect):
		for _, item := range ripe {
			items[item].held = true
		}
		g.hold = g.describe(total)
		return due
	default:
		due = append(due, ripe...)
		g.remember(ripe, departure{at: now, total: total})
	}
	if held == 0 {
		g.hold = nil
	} else if held != g.hold.Count {
		smaller := g.describe(total)
		smaller.ID = g.hold.ID
		g.hold = smaller
	}
	return due
}

func (g *Guard) remember(items []Item, d departure) {
	if g.gone == nil {
		g.gone = map[Item]departure{}
	}
	for _, item := range items {
		g.gone[item] = d
	}
}

// Discount takes note of things that went on purpose, past the guard. The total
// falls by them, and that must not make it seem that earlier removals were never replaced.
func (g *Guard) Discount(count int) {
	for item, d := range g.gone {
		d.total -= count
		g.gone[item] = d
	}
}

// lost counts what was let go within Memory, and is neither still there nor replaced.
func (g *Guard) lost(now time.Time, total int) int {
	maps.DeleteFunc(g.gone, func(_ Item, d departure) bool { return now.Sub(d.at) >= g.Memory })
	removed, peak := 0, total
	for item, d := range g.gone {
		if _, there := g.items[item]; !there {
			removed, peak = removed+1, max(peak, d.total)
		}
	}
	return min(removed, peak-total)
}

// describe names the held items. Nodes that hold the same items agree on the
// ID, and a confirmation cannot release any other set.
func (g *Guard) describe(total int) *report.Hold {
	var held []Item
	for item, s := range g.items {
		if s.held {
			held = append(held, item)
		}
	}
	slices.SortFunc(held, func(a, b Item) int { return strings.Compare(a.Name, b.Name) })
	hold := &report.Hold{Kind: g.Kind, Count: len(held), Of: total}
	hash := sha256.New()
	for _, item := range held {
		_, _ = fmt.Fprintf(hash, "%s %q %d\n", g.Kind, item.Name, item.Version)
		if g.items[item].evidence == InUse {
			hold.Reason = reasonInUse
		}
		if len(hold.Sample) < sampleSize {
			hold.Sample = append(hold.Sample, item.Name)
		}
	}
	hold.ID = hex.EncodeToString(hash.Sum(nil)[:6])
	return hold
}

// Hold is what the limit has stopped, or nil.
func (g *Guard) Hold() *report.Hold { return g.hold }

// Waiting says whether a later look could let something go.
func (g *Guard) Waiting() bool { return len(g.items) > 0 }

// Release lets the held items go at the next look, if they still look dead.
func (g *Guard) Release() {
	for _, s := range g.items {
		s.released, s.held = s.released || s.held, false
	}
	g.hold, g.gone = nil, nil
}

// Interrupt starts every grace period again, after a look that failed.
func (g *Guard) Interrupt() {
	maps.DeleteFunc(g.items, func(_ Item, s *state) bool { return !s.held && !s.released })
}

// Holds says whether an item waits for its release.
func (g *Guard) Holds(item Item) bool {
	s, known := g.items[item]
	return known && s.held
}
