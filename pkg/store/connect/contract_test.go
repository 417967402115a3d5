package connect_test

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/test/servers"
)

// patience only keeps a broken test from hanging.
const patience = time.Minute

func receive[T any](t *testing.T, c <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(patience):
		t.Fatal("nothing happened")
	}
	return value
}

func put(t *testing.T, w store.Writer, key, value string) {
	t.Helper()
	require.NoError(t, w.Commit(t.Context(), nil, []store.Op{{Key: key, Value: []byte(value)}}))
}

func get(t *testing.T, r store.Reader, key string) store.Entry {
	t.Helper()
	entry, err := r.Get(t.Context(), key)
	require.NoError(t, err)
	return entry
}

func remove(t *testing.T, w store.Writer, key string) {
	t.Helper()
	require.NoError(t, w.Commit(t.Context(), nil, []store.Op{{Key: key, Delete: true}}))
}

func requireAbsent(t *testing.T, r store.Reader, key string) {
	t.Helper()
	_, err := r.Get(t.Context(), key)
	require.ErrorIs(t, err, store.ErrNotFound)
}

func keysOf(entries []store.Entry) (keys []string) {
	for _, entry := range entries {
		keys = append(keys, entry.Key)
	}
	return keys
}

// watch holds the watch in its report until the test takes the update.
func watch(t *testing.T, s store.Store, prefix string) (<-chan store.Update, <-chan error) {
	updates, ended := make(chan store.Update), make(chan error, 1)
	go func() {
		ended <- s.Watch(t.Context(), prefix, func(u store.Update) {
			select {
			case updates <- u:
			case <-t.Context().Done():
			}
		})
	}()
	return updates, ended
}

func newLease(t *testing.T, s store.Store) store.Lease {
	lease, err := s.NewLease(t.Context(), 10*time.Second)
	require.NoError(t, err)
	t.Cleanup(lease.Close)
	return lease
}

func TestOddKeysAreEachTheirOwn(t *testing.T) {
	servers.EachStore(t, func(t *testing.T, s store.Store) {
		var keys []string
		for _, name := range []string{
			"a", "A", "a/b", "a//b", "a/../b", "..", ".", "b", "a b", "a+b", "a%20b", "a?b#c", "zażółć", "dir/",
			"Permission denied", "doesn't exist", strings.Repeat("x", 300),
		} {
			requireAbsent(t, s, "v1/"+name)
			put(t, s, "v1/"+name, name)
			keys = append(keys, "v1/"+name)
		}
		put(t, s, "v10/neighbour", "")
		entries, revision, err := s.List(t.Context(), "v1/")
		require.NoError(t, err)
		require.Equal(t, slices.Sorted(slices.Values(keys)), keysOf(entries))
		for _, entry := range entries {
			require.Equal(t, entry.Key, "v1/"+string(entry.Value))
			require.Equal(t, entry, get(t, s, entry.Key))
			require.LessOrEqual(t, entry.Revision, revision)
			remove(t, s, entry.Key)
		}
		entries, _, err = s.List(t.Context(), "v1/")
		require.NoError(t, err)
		require.Empty(t, entries)
	})
}

func TestCommitIsAllOrNothing(t *testing.T) {
	servers.EachStore(t, func(t *testing.T, s store.Store) {
		put(t, s, "a", "1")
		revision := get(t, s, "a").Revision
		ops := []store.Op{{Key: "a", Delete: true}, {Key: "b", Value: []byte("2")}, {Key: "absent", Delete: true}}
		for _, wrong := range []store.Condition{{Key: "a"}, {Key: "a", Revision: revision + 1}, {Key: "b", Revision: revision}} {
			require.ErrorIs(t, s.Commit(t.Context(), []store.Condition{wrong}, ops), store.ErrConflict)
			requireAbsent(t, s, "b")
		}
		require.NoError(t, s.Commit(t.Context(), []store.Condition{{Key: "a", Revision: revision}, {Key: "b"}}, ops))
		requireAbsent(t, s, "a")
		require.Greater(t, get(t, s, "b").Revision, revision)
	})
}

func TestTheStatedLimitsAreAccepted(t *testing.T) {
	servers.EachStore(t, func(t *testing.T, s store.Store) {
		limits, total := s.Limits(), 0
		for size := limits.Bytes/limits.Ops - 7; total < 4500; size = 1 {
			ops := make([]store.Op, limits.Ops)
			for i := range ops {
				ops[i] = store.Op{Key: fmt.Sprintf("p/%05d", total), Value: make([]byte, size)}
				total++
			}
			require.NoError(t, s.Commit(t.Context(), nil, ops))
		}
		entries, _, err := s.List(t.Context(), "p/")
		require.NoError(t, err)
		require.Len(t, slices.Compact(keysOf(entries)), total)

		absent, large := []store.Condition{{Key: "large"}}, []store.Op{{Key: "large", Value: bytes.Repeat([]byte("x"), 500<<10)}}
		require.NoError(t, s.Commit(t.Context(), absent, large))
		require.ErrorIs(t, s.Commit(t.Context(), absent, large), store.ErrConflict)
		require.Len(t, get(t, s, "large").Value, 500<<10)
	})
}

func TestWatchReportsEverythingThenEachChange(t *testing.T) {
	servers.EachStore(t, func(t *testing.T, s store.Store) {
		put(t, s, "p/a", "1")
		updates, ended := watch(t, s, "p/")
		first := receive(t, updates)
		require.True(t, first.Full)
		require.Equal(t, []store.Entry{get(t, s, "p/a")}, first.Entries)

		put(t, s, "p2/other", "1")
		put(t, s, "p/b", "2")
		b := get(t, s, "p/b")
		require.Equal(t, store.Update{Entries: []store.Entry{b}, Revision: b.Revision}, receive(t, updates))
		remove(t, s, "p/a")
		deleted := receive(t, updates)
		require.Equal(t, store.Update{Deleted: []string{"p/a"}, Revision: deleted.Revision}, deleted)
		require.Greater(t, deleted.Revision, b.Revision)

		s.Close()
		require.Error(t, receive(t, ended))
	})
}

func TestALeasedKeyGoesWithItsLastLease(t *testing.T) {
	servers.EachStore(t, func(t *testing.T, s store.Store) {
		first, second := newLease(t, s), newLease(t, s)
		require.NoError(t, first.Put(t.Context(), "report", []byte("1")))
		require.NoError(t, second.Put(t.Context(), "report", []byte("2")))
		first.Close()
		receive(t, first.Done())
		require.ErrorIs(t, first.Put(t.Context(), "report", nil), store.ErrLeaseLost)
		require.Equal(t, "2", string(get(t, s, "report").Value))
		second.Close()
		requireAbsent(t, s, "report")
	})
}

func TestInvariant9ADeposedLeaderCannotWrite(t *testing.T) {
	servers.EachStore(t, func(t *testing.T, s store.Store) {
		ctx, write := t.Context(), []store.Op{{Key: "late", Value: []byte("1")}}
		first, second := newLease(t, s), newLease(t, s)
		leader, err := first.Campaign(ctx, "leader/prod", []byte("first"))
		require.NoError(t, err)
		put(t, leader, "heartbeat", "1")
		require.ErrorIs(t, leader.Commit(ctx, []store.Condition{{Key: "heartbeat"}}, write), store.ErrConflict)

		brief, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
		defer cancel()
		_, err = second.Campaign(brief, "leader/prod", []byte("second"))
		require.Error(t, err, "two leaders")

		held, _, err := s.List(ctx, "leader/prod")
		require.NoError(t, err)
		key := held[slices.IndexFunc(held, func(e store.Entry) bool { return string(e.Value) == "first" })].Key
		_, err = newLease(t, s).Campaign(ctx, "leader/prod-2", nil)
		require.NoError(t, err)
		remove(t, s, key)
		require.ErrorIs(t, leader.Commit(ctx, nil, write), store.ErrLeaseLost)
		receive(t, first.Done())

		leader, err = second.Campaign(ctx, "leader/prod", []byte("second"))
		require.NoError(t, err)
		third, won := newLease(t, s), make(chan error)
		go func() {
			_, err := third.Campaign(ctx, "leader/prod", []byte("third"))
			won <- err
		}()
		put(t, leader, "heartbeat", "2")
		second.Close()
		require.NoError(t, receive(t, won))
		require.ErrorIs(t, leader.Commit(ctx, nil, write), store.ErrLeaseLost)
		requireAbsent(t, s, "late")
	})
}

func TestAnAgentLockExcludesOthers(t *testing.T) {
	servers.EachStore(t, func(t *testing.T, s store.Store) {
		unlock, err := s.LockAsAgent(t.Context(), "locks/a")
		require.NoError(t, err)
		held, _, err := s.List(t.Context(), "locks/")
		require.NoError(t, err)
		require.Len(t, held, 1)
		require.Regexp(t, map[string]string{"etcd": `^locks/a/[0-9a-f]+$`, "consul": `^locks/a\.lock$`}[s.Kind()], held[0].Key)

		brief, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer cancel()
		_, err = s.LockAsAgent(brief, "locks/a")
		require.Error(t, err)
		unlock()
		requireAbsent(t, s, held[0].Key)
		unlock, err = s.LockAsAgent(t.Context(), "locks/a")
		require.NoError(t, err)
		unlock()
	})
}
