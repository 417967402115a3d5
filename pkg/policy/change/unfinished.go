package change

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/netreap/netreap/pkg/printable"
	"github.com/netreap/netreap/pkg/store"
)

// contents is what a folder holds: the last write of each policy, and that write's removal, which stands for its name.
type contents map[Write]bool

func contentsOf(policies map[string]store.Entry) contents {
	stored := make(contents, 2*len(policies))
	for name, entry := range policies {
		w := Put(name, entry.Value)
		stored[w], stored[w.removal()] = true, true
	}
	return stored
}

// shows says whether the folder is as w leaves it.
func (c contents) shows(w Write) bool {
	if w == w.removal() {
		return !c[w]
	}
	return c[w]
}

func (c contents) lacks(w Write) bool { return !c.shows(w) }

// Unfinished is an open change with writes in the store, which readers hold back.
type Unfinished struct {
	Author string    `json:"author"`
	Time   time.Time `json:"time"`
	// Written names the policies that it has stored. Deleted counts those that it has removed, whose names are not kept.
	Written []string `json:"written"`
	Deleted int      `json:"deleted"`
	// Unlisted says that readers hold back every write to the folder.
	Unlisted bool `json:"unlisted,omitempty"`

	held map[Write]bool
}

// Unfinished returns the changes that hold something back, given all the folder's policies by name.
func (j Journal) Unfinished(policies map[string]store.Entry) []Unfinished {
	if len(j.Open) == 0 {
		return nil
	}
	var all []Unfinished
	stored, names := contentsOf(policies), slices.Sorted(maps.Keys(policies))
	for _, c := range j.Open {
		u := Unfinished{Author: c.Author, Time: c.Time, Written: []string{}, Unlisted: c.Unlisted, held: map[Write]bool{}}
		for _, w := range c.Writes {
			if stored.lacks(w) {
				continue
			}
			if u.held[w.removal()] = true; w == w.removal() {
				u.Deleted++
			}
		}
		if len(u.held) == 0 && !u.Unlisted {
			continue
		}
		for _, name := range names {
			if u.held[Delete(name)] {
				u.Written = append(u.Written, name)
			}
		}
		all = append(all, u)
	}
	return all
}

// Holds says whether readers keep an earlier version of the policy of that name.
func (u Unfinished) Holds(name string) bool { return u.Unlisted || u.held[Delete(name)] }

// String says what is held back, and the remedy.
func (u Unfinished) String() string {
	const few = 5
	var held []string
	for _, name := range u.Written[:min(len(u.Written), few)] {
		held = append(held, printable.Text(name))
	}
	if more := len(u.Written) - few; more > 0 {
		held = append(held, fmt.Sprintf("%d more", more))
	}
	if u.Deleted > 0 {
		held = append(held, fmt.Sprintf("%d that it deleted", u.Deleted))
	}
	if u.Unlisted {
		held = []string{"every policy written since"}
	}
	return fmt.Sprintf("%s is unfinished, so nodes keep the earlier versions of %s: run that command again, or `netreap policy apply --prune`",
		Change{Author: printable.Text(u.Author), Time: u.Time}, strings.Join(held, ", "))
}
