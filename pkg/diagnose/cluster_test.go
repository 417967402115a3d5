package diagnose_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/diagnose"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/test/servers"
)

func TestClusterFaults(t *testing.T) {
	settings, cluster := servers.Etcd(t), keys.Cluster("default")
	kv := servers.Open(t, settings)
	put := func(ops ...store.Op) {
		for batch := range slices.Chunk(ops, kv.Limits().Ops) {
			require.NoError(t, kv.Commit(t.Context(), nil, batch))
		}
	}
	examine := func() []diagnose.Finding {
		result := diagnose.Run(t.Context(), diagnose.Target{KVStore: settings, Sources: sources}, diagnose.Scope{Cluster: true})
		require.Empty(t, result.Skipped)
		return result.Findings
	}
	// With room for 511 clusters, each has 32,512 identities.
	put(store.Op{Key: cluster.LeaderReport(), Value: []byte(`{"name": "one"}`)},
		store.Op{Key: "cilium/cluster-config/default", Value: []byte(`{"capabilities": {"maxConnectedClusters": 511}}`)})
	var deploys []store.Op
	for i := range 26010 {
		deploys = append(deploys, store.Op{
			Key:   fmt.Sprint("cilium/state/identities/v1/id/", 256+i),
			Value: fmt.Appendf(nil, "netreap:nomad.job_id=web;nomad:deployed=%d;nomad:tier=front;", i),
		})
	}
	put(deploys[1:]...)
	require.Empty(t, examine())
	put(deploys[0])
	found := examine()
	require.Len(t, found, 1)
	assert.Equal(t, diagnose.IdentitiesLow, found[0].Check)
	assert.Contains(t, found[0].Fix, "nomad:!deployed")

	node, err := json.Marshal(report.Node{Error: "the disk is full", Holds: []report.Hold{{ID: "a1", Kind: "policies", Count: 11, Of: 12}}})
	require.NoError(t, err)
	put(store.Op{Key: cluster.Reports() + "one", Value: node})
	var checks []diagnose.Check
	for _, f := range examine() {
		checks = append(checks, f.Check)
	}
	assert.ElementsMatch(t, []diagnose.Check{diagnose.IdentitiesLow, diagnose.NodeNotUpToDate, diagnose.RemovalsHeld}, checks)
}
