package mirror

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/policy/change"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

// found is a variable that was mirrored at index 10, in a round that was listed at 100.
func found(name string, finding Finding) Variable {
	return Variable{Namespace: "ns", Name: name, Found: finding, Policy: "new", Revision: 7, Mirrored: report.Variable{ModifyIndex: 10}}
}

func created(name string, index uint64) Variable {
	return Variable{Namespace: "ns", Name: name, Found: Stored, Listed: nomad.Variable{CreateIndex: index}}
}

func open(writes ...change.Write) change.Journal {
	return change.Journal{Open: []change.Change{{ID: "c", Writes: slices.Sorted(slices.Values(writes))}}}
}

func put(name string) change.Write { return change.Put(name, []byte("new")) }

func names(writes []Write) (all []string) {
	for _, w := range writes {
		all = append(all, w.Name)
	}
	return all
}

func TestDecide(t *testing.T) {
	a, b := found("a", Stored), found("b", Stored)
	for name, c := range map[string]struct {
		variables          []Variable
		journal            change.Journal
		journalIndex       uint64
		elsewhere          Finding
		unfinished         change.Journal
		stalled            bool
		want               []string
		incomplete, finish bool
	}{
		"an ended change goes whole": {
			variables: []Variable{a, found("b", Gone), found("c", Deleted), found("d", NoItem)}, journalIndex: 100, want: []string{"ns/a", "ns/b", "ns/c", "ns/d"}},
		"a change ended after the list":                   {variables: []Variable{a}, journalIndex: 101, incomplete: true},
		"a variable changed after the list":               {variables: []Variable{a, found("b", Outdated)}, incomplete: true},
		"a change that is writing holds up its namespace": {variables: []Variable{a, b}, journal: open(put("b")), journalIndex: 50, incomplete: true},
		"a stalled change holds up only its own writes": {
			variables: []Variable{a, b, found("c", Deleting), found("d", Gone)}, journal: open(put("b"), change.Delete("c"), change.Delete("d")), journalIndex: 50,
			stalled: true, want: []string{"ns/a"}, incomplete: true},
		"another value is not the stalled change's": {
			variables: []Variable{a}, journal: open(change.Put("a", []byte("other"))), journalIndex: 50, stalled: true, want: []string{"ns/a"}},
		"any write may be an unlisted change's": {
			variables: []Variable{a}, journal: change.Journal{Open: []change.Change{{ID: "c", Unlisted: true}}}, journalIndex: 50, stalled: true, incomplete: true},
		"a failed read holds up a change":     {variables: []Variable{a, found("b", Failed), created("c", 40)}, journalIndex: 50, incomplete: true},
		"a denied read holds up a change":     {variables: []Variable{a, found("b", Denied)}, journalIndex: 50, incomplete: true},
		"a hidden variable holds up a change": {variables: []Variable{a, found("b", Hidden)}, journalIndex: 50, incomplete: true},
		"a failed read holds up no put that is outside every change": {
			variables: []Variable{a, found("b", Failed), created("c", 6), found("d", Gone)}, journalIndex: 5, want: []string{"ns/a", "ns/c"}, incomplete: true},
		"a hidden variable outside every change holds up nothing": {variables: []Variable{found("a", Gone), found("b", Hidden)}, want: []string{"ns/a"}},
		"a failed read elsewhere holds up no change without removals": {
			variables: []Variable{a, b}, journalIndex: 50, elsewhere: Failed, want: []string{"ns/a", "ns/b"}, incomplete: true},
		"a failed read elsewhere may be of a new name":        {variables: []Variable{a, found("b", Gone)}, journalIndex: 50, elsewhere: Failed, incomplete: true},
		"an outdated namespace holds up no other":             {variables: []Variable{found("a", Gone)}, elsewhere: Outdated, want: []string{"ns/a"}, incomplete: true},
		"a deleted item that the mirror lacks needs no write": {variables: []Variable{{Name: "a", Found: Deleted}}},
		"a dead leader's change is finished":                  {variables: []Variable{b}, unfinished: open(put("ns/a"), put("ns/b")), want: []string{"ns/b"}, finish: true},
		"a dead leader's change was all written":              {unfinished: open(put("ns/a")), finish: true},
		"a dead leader's change waits for its last variable": {
			variables: []Variable{found("b", Failed)}, unfinished: open(put("ns/a"), put("ns/b")), incomplete: true},
		"a dead leader's change waits for no other variable": {
			variables: []Variable{b}, elsewhere: Denied, unfinished: open(put("ns/b")), want: []string{"ns/b"}, finish: true, incomplete: true},
	} {
		t.Run(name, func(t *testing.T) {
			round := Round{Index: 100, Unfinished: c.unfinished, Namespaces: map[string]*Namespace{
				"ns": {Variables: c.variables, Journal: c.journal, JournalIndex: c.journalIndex},
			}}
			if c.elsewhere != 0 {
				round.include("other", Variable{Namespace: "other", Name: "x", Found: c.elsewhere})
			}
			start := time.Now()
			plan := Decide(round, nil, start)
			if c.stalled {
				plan = Decide(round, plan.Progress, start.Add(change.Stall))
			}
			assert.Equal(t, c.want, names(plan.Writes))
			assert.Equal(t, !c.incomplete, plan.Complete, "complete")
			assert.Equal(t, c.finish, plan.Finish, "finish")
			assert.Equal(t, c.stalled, len(plan.Stalled["ns"]) > 0, "stalled")
		})
	}
}

func TestEachWriteOfAChangePutsOffItsStall(t *testing.T) {
	start := time.Now()
	namespace := &Namespace{Variables: []Variable{found("other", Stored)}, Journal: open(put("a"), put("b"), put("c")), JournalIndex: 50}
	round := Round{Index: 100, Namespaces: map[string]*Namespace{"ns": namespace}}
	plan := Decide(round, nil, start)
	for _, name := range []string{"a", "b"} {
		start = start.Add(change.Stall)
		namespace.Variables = append(namespace.Variables, found(name, Stored))
		plan = Decide(round, plan.Progress, start)
		require.Empty(t, plan.Writes)
		require.Equal(t, start.Add(change.Stall), plan.Recheck)
	}
	plan = Decide(round, plan.Progress, plan.Recheck)
	require.Equal(t, []string{"ns/other"}, names(plan.Writes))
	require.Zero(t, plan.Recheck)
}

func TestALossIsMarkedWhateverElseWaits(t *testing.T) {
	entries := []store.Entry{
		{Key: cluster.Mirror(), Value: []byte(`{"open": [{"id": "c"}]}`), Revision: 1},
		{Key: cluster.MirrorComplete(), Revision: 1},
		{Key: cluster.Mirror() + "ns/lost", Value: []byte(`{"modifyIndex": 500, "policy": "[]"}`), Revision: 1},
		{Key: cluster.Mirror() + "ns/marked", Value: []byte(`{"modifyIndex": 2, "orphaned": true}`), Revision: 1},
	}
	round := Compare(cluster, []nomad.Variable{{Namespace: "ns", Path: "netreap/policies/v1/new", ModifyIndex: 9}}, 9, entries)
	require.True(t, round.Complete)
	require.Len(t, round.Unfinished.Open, 1)
	plan := Decide(round, nil, time.Now())
	require.Equal(t, []string{"ns/new"}, plan.Waiting)
	require.Equal(t, []string{"ns/lost"}, names(plan.Writes))
	require.JSONEq(t, `{"modifyIndex": 500, "modifyTime": 0, "policy": "[]", "orphaned": true}`, string(plan.Writes[0].Value))
}
