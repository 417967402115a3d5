package sim_test

import (
	"encoding/json"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/test/servers"
)

func TestTheMirrorOutlivesNomadsState(t *testing.T) {
	t.Parallel()
	s, nomad := newSite(t, 20), servers.Nomad(t)
	// The mirror is from a Nomad that had got further than this one.
	for name, index := range map[string]uint64{"early": 2, "late": 1_000_000} {
		value, err := json.Marshal(report.Variable{ModifyIndex: index, Policy: allow("web", "friend")})
		require.NoError(t, err)
		s.commit(store.Op{Key: cluster.Mirror() + "default/" + name, Value: value})
	}
	put := func(name string) {
		_, _, err := nomad.Client.Variables().Create(&api.Variable{Path: keys.Folder(keys.Policies) + name, Items: api.VariableItems{keys.VariableItem: "[]"}}, nil)
		require.NoError(t, err)
	}
	awaitMirror := func(want map[string]bool) {
		t.Helper()
		s.eventually(func(c *assert.CollectT) {
			entries, _, err := s.kv.List(t.Context(), cluster.Mirror()+"default/")
			require.NoError(c, err)
			orphaned := map[string]bool{}
			for _, entry := range entries {
				var variable report.Variable
				require.NoError(c, json.Unmarshal(entry.Value, &variable))
				orphaned[entry.Key[len(cluster.Mirror()+"default/"):]] = variable.Orphaned
			}
			require.Equal(c, want, orphaned)
		})
	}
	put("new")
	s.startLeader(nomad.Address)
	awaitMirror(map[string]bool{"new": false, "early": true, "late": true})

	put("late")
	awaitMirror(map[string]bool{"new": false, "early": true, "late": false})
	_, err := nomad.Client.Variables().Delete(keys.Folder(keys.Policies)+"late", nil)
	require.NoError(t, err)
	awaitMirror(map[string]bool{"new": false, "early": true})
}
