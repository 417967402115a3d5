package change

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/store"
)

func TestTheGateHoldsListedWritesUntilTheirChangeEnds(t *testing.T) {
	var writes Writes
	listed, err := Writes{Put("a", []byte("new")), Delete("b"), Delete("c")}.MarshalText()
	require.NoError(t, err)
	require.NoError(t, writes.UnmarshalText(listed))
	journal := store.Entry{Key: "p/", Value: Journal{Open: []Change{{ID: "1", Writes: writes}}}.encode()}
	put := func(key, value string) store.Update {
		return store.Update{Entries: []store.Entry{{Key: key, Value: []byte(value)}}}
	}
	g, start := Gate{Prefix: "p/"}, time.Now()
	held := func() []bool { return []bool{g.Holds("p/a"), g.Holds("p/b"), g.Holds("p/c"), g.Holds("p/other")} }

	g.Observe(start, store.Update{Entries: []store.Entry{journal}}, nil)
	require.Zero(t, g.Busy(start), "a change that has written nothing holds nothing up")
	g.Observe(start, put("p/a", "new"), nil)
	g.Observe(start, store.Update{Deleted: []string{"p/b"}}, nil)
	g.Observe(start.Add(time.Second), put("p/other", "new"), nil)
	require.Equal(t, []bool{true, true, false, false}, held())
	require.Equal(t, Stall-time.Second, g.Busy(start.Add(time.Second)), "another's write is no sign of life")
	require.Zero(t, g.Busy(start.Add(Stall)))

	g.Observe(start, store.Update{Full: true, Entries: append(put("p/a", "another's").Entries, journal)}, []string{"p/c"})
	require.Equal(t, []bool{false, true, true, false}, held())
	unfinished, _ := g.Unfinished()
	require.Equal(t, "1", unfinished.ID)

	g.Observe(start, store.Update{Deleted: []string{"p/"}}, nil)
	require.NotContains(t, held(), true)
	require.Zero(t, g.Busy(start))
}
