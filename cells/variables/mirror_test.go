package variables

import (
	"fmt"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/policy/change"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/test/servers"
)

func TestInvariant13TheMirrorShowsNoPartOfAChange(t *testing.T) {
	server := servers.StartNomad(t, servers.Options{Auth: true})
	servers.EachStore(t, func(t *testing.T, kv store.Store) {
		for name, test := range map[string]func(*testing.T, *rig){
			"open":           testOpenChange,
			"ended-mid-list": testChangeThatEndsAfterTheList,
			"two-in-a-row":   testTwoChangesInARow,
			"stalled":        testStalledChange,
			"unreadable":     testUnreadableVariable,
			"denied-journal": testDeniedJournal,
			"first-mirror":   testFirstMirror,
			"dead-leader":    testDeadLeader,
		} {
			t.Run(name, func(t *testing.T) { test(t, newRig(t, server, kv)) })
		}
	})
}

var before, after = policies{"a": "1", "b": "1"}, policies{"a": "2", "b": "2"}

func (r *rig) start() {
	r.write(before)
	r.sync()
}

func testOpenChange(t *testing.T, r *rig) {
	r.start()
	edits := policies{"a": "", "b": "2", "c": "2"}
	end := r.begin(edits)
	for name, text := range edits {
		r.write(policies{name: text})
		r.sync()
	}
	end()
	r.sync()
	r.requireShown(before, policies{"b": "2", "c": "2"})
	require.True(t, r.has(keys.History(r.key("a"))), "the tombstone")
}

func testChangeThatEndsAfterTheList(t *testing.T, r *rig) {
	r.start()
	end := r.begin(after)
	r.write(policies{"a": "2"})
	require.NoError(t, r.round(func() { r.write(policies{"b": "2"}) }, end))
	r.sync()
	r.requireShown(before, after)
}

func testTwoChangesInARow(_ *testing.T, r *rig) {
	r.start()
	r.apply(after)
	end := r.begin(policies{"b": "3", "c": "3"})
	r.write(policies{"b": "3"})
	r.sync()
	r.write(policies{"c": "3"})
	end()
	r.sync()
	r.requireShown(before, policies{"a": "2", "b": "3", "c": "3"})
}

func testStalledChange(t *testing.T, r *rig) {
	r.start()
	end := r.begin(policies{"a": "2", "b": "", "c": "2"})
	r.write(policies{"a": "2", "b": "", "other": "1"})
	clear(r.reads)
	r.sync()
	r.stall()
	r.sync()
	r.sync()
	require.Equal(t, []int{1, 0}, []int{r.reads[prefix+"a"], r.reads[prefix+"b"]}, "reads of the variables that wait")
	require.Contains(t, r.log.String(), "the change that ann began")

	r.write(policies{"c": "2"})
	end()
	r.sync()
	r.requireShown(before, policies{"a": "1", "b": "1", "other": "1"}, policies{"a": "2", "c": "2", "other": "1"})
}

func testUnreadableVariable(t *testing.T, r *rig) {
	r.start()
	r.apply(after)
	for _, capability := range []string{"list", "deny"} {
		r.grant(prefix+"b", capability)
		r.sync()
	}
	r.grant("", "")
	for _, path := range []string{prefix + "b", change.VariablesKey(prefix)} {
		r.fail(path)
		require.ErrorContains(t, r.round(), "No cluster leader")
	}
	r.requireShown(before)
	r.fail("")
	r.sync()
	r.requireShown(before, after)
}

func testDeniedJournal(t *testing.T, r *rig) {
	r.start()
	r.begin(after)
	r.write(policies{"a": "2"})
	r.sync()
	r.grant(change.VariablesKey(prefix), "deny")
	r.stall()
	r.sync()
	r.requireShown(before)
	require.Contains(t, r.log.String(), "may not read the journal")

	r.newLeader()
	r.sync()
	r.requireShown(before, policies{"a": "2", "b": "1"})
}

// The version that a change replaced is gone, so there is no whole set to give until it ends.
func testFirstMirror(t *testing.T, r *rig) {
	r.write(before)
	end := r.begin(after)
	r.write(policies{"a": "2"})
	r.sync()
	r.stall()
	require.ErrorContains(t, r.round(), "cannot be complete")
	require.False(t, r.has(r.cluster.MirrorComplete()))

	r.write(policies{"b": "2"})
	end()
	r.sync()
	require.True(t, r.has(r.cluster.MirrorComplete()))
	r.requireShown(policies{"b": "1"}, after)
}

func testDeadLeader(t *testing.T, r *rig) {
	r.start()
	many := policies{"a": "2", "b": "2"}
	for i := range r.Limits().Ops {
		many[fmt.Sprintf("z%03d", i+1)] = "2"
	}
	r.apply(many)
	// The journal and the first transaction get through.
	r.commitsLeft = 3
	require.ErrorIs(t, r.round(), errDied)

	r.newLeader()
	r.fail(fmt.Sprintf("%sz%03d", prefix, r.Limits().Ops))
	require.Error(t, r.round())
	r.requireShown(before)
	r.fail("")
	r.sync()
	r.requireShown(before, many)
	require.False(t, r.has(r.cluster.Mirror()), "the mirror's journal")
}

func TestADeletionIsMirroredOnceItsHistoryHasAnswered(t *testing.T) {
	server, kv := servers.StartNomad(t, servers.Options{Auth: true}), servers.Open(t, servers.Etcd(t))
	for name, items := range map[string]api.VariableItems{
		"variable": {keys.VariableItem: "1"},
		// `netreap policy delete` takes only the item "policy" from a variable that has others.
		"item": {keys.VariableItem: "1", "owner": "shop"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, server, kv)
			_, _, err := server.Client.Variables().Create(&api.Variable{Path: prefix + "a", Items: items}, &api.WriteOptions{Namespace: r.namespace()})
			require.NoError(t, err)
			r.sync()
			r.write(policies{"a": ""})
			r.fail(keys.History(prefix + "a"))
			require.ErrorContains(t, r.round(), "No cluster leader")
			r.requireShown(policies{"a": "1"})

			r.fail("")
			r.sync()
			r.sync()
			r.requireShown(policies{"a": "1"}, policies{})
			require.True(t, r.has(keys.History(r.key("a"))), "the tombstone")
		})
	}
	t.Run("denied", func(t *testing.T) {
		r := newRig(t, server, kv)
		r.start()
		r.grant(keys.History(prefix+"a"), "deny")
		r.write(policies{"a": ""})
		r.sync()
		r.requireShown(before, policies{"b": "1"})
		require.False(t, r.has(keys.History(r.key("a"))), "the tombstone")
	})
}

func TestALeaderOfAnotherRegionLeavesTheMirrorAlone(t *testing.T) {
	r := newRig(t, servers.StartNomad(t, servers.Options{Auth: true}), servers.Open(t, servers.Etcd(t)))
	to := target{Store: r.Store, cluster: r.cluster}
	require.NoError(t, r.copier.claimRegion(t.Context(), to))
	require.NoError(t, r.copier.claimRegion(t.Context(), to), "a later leader of the same region")
	west, err := nomad.NewClientFor(&api.Config{Address: r.nomad.Address, Region: "west"}, "")
	require.NoError(t, err)
	require.ErrorContains(t, newCopier(west, "default", r.copier.log).claimRegion(t.Context(), to), `region "global"`)
}
