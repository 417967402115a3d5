package history_test

import (
	"crypto/rand"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/history"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/test/servers"
)

func TestTheLastVersionsAreKept(t *testing.T) {
	var log history.Log
	for i := range 25 {
		entry := store.Entry{Value: fmt.Append(nil, "\xff", i), Revision: 1}
		log = log.Observe(entry).Observe(entry).Observe(store.Entry{})
	}
	decoded, err := history.Decode(new(history.Encoder).Encode(log, 1<<20))
	require.NoError(t, err)
	require.Equal(t, log, decoded)
	require.Len(t, log, history.Kept)
	require.Equal(t, 25, log[history.Kept-1].Number)
}

func TestTrimmingKeepsWhatARollbackNeeds(t *testing.T) {
	var log history.Log
	for range 4 {
		value := make([]byte, 10_000)
		_, _ = rand.Read(value)
		log = log.Add(history.Version{Action: history.Apply, Value: value})
	}
	var encoder history.Encoder
	for limit, want := range map[int][]int{35_000: {3, 4}, 20_000: {3}, 1000: nil} {
		data := encoder.Encode(log, limit)
		require.LessOrEqual(t, len(data), limit)
		trimmed, err := history.Decode(data)
		require.NoError(t, err)
		var whole []int
		for _, v := range trimmed {
			if !v.Trimmed {
				whole = append(whole, v.Number)
			}
		}
		require.Equal(t, want, whole)
		require.Equal(t, log[3:], trimmed.Observe(store.Entry{Value: log[3].Value, Revision: 1})[3:])
	}
}

func TestSanctioned(t *testing.T) {
	s := servers.Open(t, servers.Etcd(t))
	after := func(op store.Op, held uint64) bool {
		require.NoError(t, s.Commit(t.Context(), nil, []store.Op{op}))
		ok, err := history.Sanctioned(t.Context(), s, "p/a", held)
		require.NoError(t, err)
		return ok
	}
	require.False(t, after(history.Tombstone("p/b", 7), 7))
	require.True(t, after(history.Tombstone("p/a", 7), 7))
	require.True(t, after(history.Tombstone("p/a", 7), 6))
	require.False(t, after(history.Tombstone("p/a", 7), 8))
	require.False(t, after(store.Op{Key: keys.History("p/a"), Value: []byte("junk")}, 1))
	s.Close()
	_, err := history.Sanctioned(t.Context(), s, "p/a", 1)
	require.Error(t, err)
}
