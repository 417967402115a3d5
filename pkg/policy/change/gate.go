package change

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/netreap/netreap/pkg/store"
)

// Stall is how long a change may go without a write before readers take its writer for dead.
const Stall = 5 * time.Second

// Gate is a reader's side of the journal: it says which of the writes in a watch to hold back.
type Gate struct {
	// Prefix is the watched folder, with its closing slash.
	Prefix string

	journal Journal
	// held has the last write of each key, if the journal lists that write.
	held     map[string]Write
	lastHeld time.Time
}

// Observe takes the next update of the watch. gone are the keys that it shows to be gone, which a Full update does not list.
func (g *Gate) Observe(now time.Time, update store.Update, gone []string) {
	if update.Full || slices.Contains(update.Deleted, g.Prefix) {
		g.journal = Journal{}
	}
	for _, entry := range update.Entries {
		if entry.Key == g.Prefix {
			g.journal = Decode(entry.Value)
		}
	}
	if len(g.journal.Open) == 0 {
		g.held = nil
		return
	}
	if g.held == nil {
		g.held = map[string]Write{}
	}
	note := func(key string, w Write) {
		if _, listed := g.journal.Find(w); listed && g.held[key] != w {
			g.lastHeld = now
		}
		g.held[key] = w
	}
	for _, entry := range update.Entries {
		if entry.Key != g.Prefix {
			note(entry.Key, Put(strings.TrimPrefix(entry.Key, g.Prefix), entry.Value))
		}
	}
	for _, key := range slices.Concat(update.Deleted, gone) {
		note(key, Delete(strings.TrimPrefix(key, g.Prefix)))
	}
	maps.DeleteFunc(g.held, func(_ string, w Write) bool { _, listed := g.journal.Find(w); return !listed })
}

// Holds says whether the last write to key is part of an open change.
func (g *Gate) Holds(key string) bool {
	_, held := g.held[key]
	return held
}

// Unfinished returns an open change that has a write held back.
func (g *Gate) Unfinished() (Change, bool) {
	if len(g.held) == 0 {
		return Change{}, false
	}
	return g.journal.Find(slices.Min(slices.Collect(maps.Values(g.held))))
}

// Busy is how much longer to hold back every write, listed or not. A watch may
// fold several changes into one update, and an open change may then have
// overwritten a part of the last one, whose other parts must not go ahead alone.
func (g *Gate) Busy(now time.Time) time.Duration {
	if len(g.held) == 0 {
		return 0
	}
	return max(0, g.lastHeld.Add(Stall).Sub(now))
}
