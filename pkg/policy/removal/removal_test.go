package removal

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/history"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/test/servers"
)

func TestDecide(t *testing.T) {
	for name, c := range map[string]struct {
		Facts
		want Decision
	}{
		"netreap deleted it":                  {Facts{Recorded: true, Emptied: true, Store: New}, Remove},
		"hidden, whatever the history says":   {Facts{Key: Hidden, Recorded: true}, Keep},
		"there, although it is not listed":    {Facts{Key: Present, Recorded: true}, Keep},
		"one of several":                      {Facts{Watched: true, Together: 1}, Count},
		"several, with others left":           {Facts{Watched: true, Together: 5, Store: Known}, Count},
		"the last one, watched":               {Facts{Watched: true, Emptied: true, Together: 1}, Count},
		"the last one, from the same store":   {Facts{Emptied: true, Together: 1, Store: Known}, Count},
		"the last one, from an unknown store": {Facts{Emptied: true, Together: 1}, Hold},
		"the last two in one stroke":          {Facts{Watched: true, Emptied: true, Together: 2, Store: Known}, Hold},
		"one, with the node's registration":   {Facts{Watched: true, Emptied: true, Together: 1, Store: New}, Hold},
		"one that a new store lacks":          {Facts{Together: 1, Store: New}, Hold},
		"the same key under a new prefix":     {Facts{Key: Present, Renamed: true}, Remove},
		"one that was held":                   {Facts{HeldBefore: true, Together: 1, Store: Known}, Hold},
		"one under another prefix":            {Facts{Moved: true, Together: 1, Store: Known}, Hold},
	} {
		got, _ := Decide(c.Facts)
		require.Equal(t, c.want, got, name)
	}
}

// failing is a store that fails to read one key.
type failing struct {
	store.Store
	key string
}

func (f *failing) Get(ctx context.Context, key string) (store.Entry, error) {
	if key == f.key {
		return store.Entry{}, errors.New("no answer")
	}
	return f.Store.Get(ctx, key)
}

func TestWhatOneChangeDeletedGoesTogether(t *testing.T) {
	from := &failing{Store: servers.Open(t, servers.Etcd(t))}
	commit := func(ops ...store.Op) { require.NoError(t, from.Commit(t.Context(), nil, ops)) }
	commit(history.Tombstone("a", 1), history.Tombstone("b", 1))
	var losses []*Loss
	for _, key := range []string{"a", "b"} {
		losses = append(losses, &Loss{Record: policy.Record{ID: key, Key: key, Revision: 1}, Stroke: &Stroke{}, From: from, Seen: 2})
	}
	review := func() ([]*Loss, error) { return Review(t.Context(), time.Now(), losses, 2, NewGuard()) }

	for _, from.key = range []string{history.Tombstone("b", 1).Key, "b"} {
		due, err := review()
		require.ErrorContains(t, err, "no answer")
		require.Empty(t, due)
	}
	from.key = ""
	commit(store.Op{Key: "b", Value: []byte("[]")})
	_, err := review()
	require.ErrorIs(t, err, ErrOvertaken)

	commit(store.Op{Key: "b", Delete: true})
	due, err := review()
	require.NoError(t, err)
	require.Equal(t, losses, due, "a failed read is not remembered as an answer")
}

func TestDeletionsOnPurposeDoNotCountAgainstOtherTools(t *testing.T) {
	from, g, now := servers.Open(t, servers.Etcd(t)), NewGuard(), time.Now()
	removed := func(total int, keys ...string) int {
		var losses, due []*Loss
		for _, key := range keys {
			losses = append(losses, &Loss{Record: policy.Record{ID: key, Key: key, Revision: 1}, Stroke: &Stroke{Watched: true}, From: from})
		}
		for range 2 {
			var err error
			now = now.Add(2 * time.Second)
			if due, err = Review(t.Context(), now, losses, total, g); len(due) > 0 {
				break
			}
			require.NoError(t, err)
		}
		return len(due)
	}
	var crowd []string
	for i := range 30 {
		// Another tool renames a policy, so the total stays.
		require.Equal(t, 1, removed(51, fmt.Sprint("renamed-", i)))
		crowd = append(crowd, fmt.Sprint("crowd-", i))
		require.NoError(t, from.Commit(t.Context(), nil, []store.Op{history.Tombstone(crowd[i], 1)}))
	}
	require.Equal(t, 30, removed(50, crowd...))
	require.Equal(t, 1, removed(21, "renamed-last"), "held: %+v", g.Hold())
}

func TestTheWitnessMakesUpForAFailedWrite(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "policies")
	require.NoError(t, os.WriteFile(dir, nil, 0o600))
	w, _ := NewWitness(dir)
	held := []*Loss{{Record: policy.Record{ID: "a", Revision: 1}, Held: true}}
	require.Error(t, w.RememberHeld(slices.Values(held)))

	require.NoError(t, errors.Join(os.Remove(dir), os.Mkdir(dir, 0o700)))
	require.NoError(t, w.RememberHeld(slices.Values(held)))
	restarted, err := NewWitness(dir)
	require.NoError(t, err)
	require.True(t, restarted.Held(held[0].Record))
}

func TestTheWitnessKnowsItsStore(t *testing.T) {
	kv, dir := servers.Open(t, servers.Etcd(t)), t.TempDir()
	identify := func(registration string) Store {
		require.NoError(t, kv.Commit(t.Context(), nil, []store.Op{{Key: "node", Value: []byte(registration), Delete: registration == ""}}))
		w, err := NewWitness(dir)
		require.NoError(t, err)
		found, err := w.Identify(t.Context(), kv, "node")
		require.NoError(t, err)
		return found
	}
	const first, second, released = `{"since":"2026-01-01T00:00:00Z"}`, `{"since":"2026-02-01T00:00:00Z"}`, `{"nomadID":"x"}`
	require.Equal(t, []Store{Unknown, Unknown, Known}, []Store{identify(""), identify(first), identify(released)})

	w, err := NewWitness(dir)
	require.NoError(t, err)
	require.NoError(t, w.Remember(time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)))
	require.Equal(t, []Store{New, Known, New}, []Store{identify(""), identify(first), identify(second)})
}
