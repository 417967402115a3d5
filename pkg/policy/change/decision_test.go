package change

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/store"
)

// writesOf reads "a=1 b" as a put of a and a delete of b.
func writesOf(text string) (writes Writes, names []string) {
	for field := range strings.FieldsSeq(text) {
		name, value, isPut := strings.Cut(field, "=")
		w := Delete(name)
		if isPut {
			w = Put(name, []byte(value))
		}
		writes, names = append(writes, w), append(names, name)
	}
	slices.Sort(writes)
	return writes, names
}

func folderOf(text string) map[string]store.Entry {
	policies := map[string]store.Entry{}
	for field := range strings.FieldsSeq(text) {
		name, value, _ := strings.Cut(field, "=")
		policies[name] = store.Entry{Value: []byte(value)}
	}
	return policies
}

func TestWhatADecisionLeavesOpen(t *testing.T) {
	now := time.Now()
	for name, c := range map[string]struct {
		open            []string
		stored, decided string
		all, old        bool
		want            []string
	}{
		"the same run again":          {open: []string{"a=2 b=2 c"}, stored: "a=2 b=2", decided: "a=2 b=2 c"},
		"only the rest":               {open: []string{"a=2 b=2"}, stored: "a=2 b=2", decided: "b=2"},
		"all written, by anybody":     {open: []string{"a=2 b"}, stored: "a=2 x=1", decided: "x=1"},
		"another's, half written":     {open: []string{"a=2 b=2"}, stored: "a=2 b=1 x=1", decided: "x=1", old: true, want: []string{"a=2 b=2"}},
		"back to the old files":       {open: []string{"a=2 b=2"}, stored: "a=1 b=1", decided: "a=1 b=1"},
		"back, but for a new policy":  {open: []string{"new=1 b=2"}, stored: "new=1 b=1", decided: "b=1", want: []string{"new=1 b=2"}},
		"back, pruning":               {open: []string{"new=1 b=2"}, stored: "b=1", decided: "b=1", all: true},
		"one policy of it":            {open: []string{"a=2 b=2 c=2"}, stored: "a=2 b=2 c=1", decided: "a=2", want: []string{"b=2 c=2"}},
		"its writer is alive":         {open: []string{"a=2 b=2"}, stored: "a=2 b=1", decided: "a=1 b=1", want: []string{"a=2 b=2"}},
		"alive, and pruned too early": {open: []string{"new=1 b=2"}, stored: "new=1 b=1", decided: "b=1", all: true, want: []string{"new=1 b=2"}},
		"just begun":                  {open: []string{"a=2 b"}, stored: "a=1 b=1", want: []string{"a=2 b"}},
		"begun long ago":              {open: []string{"a=2 b"}, stored: "a=1 b=1", old: true},
		"its second run died as well": {open: []string{"a=2 b=2", "b=2 c=2"}, stored: "a=2 b=2 c=1", want: []string{"a=2 b=2", "b=2 c=2"}},
		"its second run wrote all":    {open: []string{"a=2 b=2", "b=2 c=2"}, stored: "a=2 b=2 c=2"},
		"complete beside an open one": {open: []string{"a=2", "b=2 c=2"}, stored: "a=2 b=2 c=1", want: []string{"b=2 c=2"}},
	} {
		journalOf := func(changes []string) (j Journal) {
			for _, text := range changes {
				open := Change{Time: now}
				if open.Writes, _ = writesOf(text); c.old {
					open.Time = now.Add(-time.Hour)
				}
				j.Open = append(j.Open, open)
			}
			return j
		}
		d := Decision{All: c.all}
		d.Wanted, d.Names = writesOf(c.decided)
		require.Equal(t, journalOf(c.want), journalOf(c.open).after(d, folderOf(c.stored), now), name)
	}
}

func TestWhatEndsAnUnlistedChange(t *testing.T) {
	j := Journal{Open: []Change{{Unlisted: true, Scope: scope([]string{"a", "b"})}}}
	ends := func(d Decision) bool { return len(j.after(d, folderOf("a=1"), time.Now()).Open) == 0 }
	require.False(t, ends(Decision{}))
	require.False(t, ends(Decision{Names: []string{"a"}}))
	require.True(t, ends(Decision{Names: []string{"b", "a"}}))
	require.True(t, ends(Decision{Names: []string{"a"}, All: true}))
}

func TestUnfinishedNamesWhatIsHeldBack(t *testing.T) {
	half, _ := writesOf("a=2 b=2 gone kept")
	unwritten, _ := writesOf("x=2")
	j := Decode(Journal{Open: []Change{{Author: "ci\x1b", Writes: half}, {Writes: unwritten}}}.encode())
	unfinished := j.Unfinished(folderOf("a=2 b=1 kept=1 x=1"))
	require.Len(t, unfinished, 1)
	for name, want := range map[string]bool{"a": true, "gone": true, "b": false, "kept": false, "x": false} {
		require.Equal(t, want, unfinished[0].Holds(name), name)
	}
	require.Regexp(t, `"ci\\x1b" began .* versions of a, 1 that it deleted:`, unfinished[0].String())
}
