package changelog

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/history"
	"github.com/netreap/netreap/pkg/ledger"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/test/servers"
)

var now = time.Date(2026, 12, 1, 12, 0, 0, 0, time.UTC)

func describe(entries []Entry) string {
	var lines []string
	for _, e := range entries {
		line := string(e.Action) + " " + e.Namespace
		for _, t := range e.Policies {
			line += fmt.Sprint(" ", t.Verb, ":", t.Name)
		}
		lines = append(lines, strings.Join(strings.Fields(line+strings.Repeat(" ?", e.More)), " "))
	}
	return strings.Join(lines, "; ")
}

func TestRingKeepsTheLastAndCutsTheLargest(t *testing.T) {
	ring := Ring{servers.Open(t, servers.Etcd(t)), "log/"}
	large := Entry{}
	for i := range 50000 {
		large.Policies = append(large.Policies, Touch{Name: fmt.Sprint(i), Is: Sum(fmt.Append(nil, i))})
	}
	for i := range Kept + 2 {
		e, err := ring.Append(t.Context(), map[bool]Entry{true: large}[i == Kept])
		require.NoError(t, err)
		require.EqualValues(t, i+1, e.Number)
	}
	require.NoError(t, ring.Store.Commit(t.Context(), nil, []store.Op{{Key: ring.key(3), Value: []byte("torn")}}))
	entries, err := ring.Read(t.Context())
	assert.ErrorIs(t, err, history.ErrCorrupt)
	require.Len(t, entries, Kept-1)
	assert.EqualValues(t, 4, entries[0].Number)
	cut := entries[Kept-3]
	assert.Greater(t, min(len(cut.Policies), cut.More), 5000)
	assert.Equal(t, 50000, len(cut.Policies)+cut.More)
}

func put(key, value string, revision uint64) store.Entry {
	return store.Entry{Key: key, Value: []byte(value), Revision: revision}
}

func TestObserver(t *testing.T) {
	source := ledger.PrefixSource("p")
	o := NewObserver(source, Checkpoint{})
	take := func(update store.Update) string {
		o.Take(update, now)
		return describe(o.Drain())
	}
	assert.Empty(t, take(store.Update{Full: true, Entries: []store.Entry{put("p/a", "1", 1), put("p/b", "1", 2), put("p/c", "1", 3)}}))
	assert.Empty(t, take(store.Update{Entries: []store.Entry{put("p/", "a journal", 4), put("p/a", "1", 5)}}))
	assert.Equal(t, "external updated:a created:d deleted:b", take(store.Update{Entries: []store.Entry{put("p/a", "2", 6), put("p/d", "1", 7)}, Deleted: []string{"p/b", "p/"}}))
	assert.Equal(t, "external updated:a deleted:d", take(store.Update{Full: true, Entries: []store.Entry{put("p/a", "1", 1), put("p/c", "1", 3)}}), "a restore")

	checkpoint, _ := o.Checkpoint()
	o = NewObserver(source, checkpoint)
	assert.Equal(t, "external written:a ?", take(store.Update{Full: true, Entries: []store.Entry{put("p/a", "3", 8)}}), "while no leader watched")

	o = NewObserver(ledger.KeySource("one"), Checkpoint{})
	take(store.Update{Full: true})
	assert.Equal(t, "external created:key:one", take(store.Update{Entries: []store.Entry{put("one", "1", 1), put("one-more", "1", 2)}}))
}

func TestCombineListsEachWriteOnce(t *testing.T) {
	o := NewObserver(ledger.VariablesSource("c", "default"), Checkpoint{})
	o.Take(store.Update{Full: true}, now)
	var seen []Entry
	for i, write := range [][2]string{{"shop/a", "1"}, {"bank/a", "1"}, {"shop/a", "2"}, {"shop/a", "1"}} {
		value, err := json.Marshal(report.Variable{Policy: write[1], ModifyIndex: uint64(i)})
		require.NoError(t, err)
		o.Take(store.Update{Entries: []store.Entry{{Key: "netreap/variables/v1/c/" + write[0], Value: value}}}, now.Add(time.Duration(i+1)*time.Second))
		seen = append(seen, o.Drain()...)
	}
	authored := []Entry{{Number: 1, Time: now, Action: history.Apply, Place: Place{"netreap/policies/v1/", "shop"}, Policies: []Touch{{Name: "a", Verb: Created, Is: Sum([]byte("1"))}}}}
	assert.Equal(t, "external shop updated:a; external shop updated:a; external bank created:a; apply shop created:a", describe(Combine(seen, authored)))
}
