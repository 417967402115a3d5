package diagnose_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/diagnose"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/test/servers"
)

func TestASilentNodeIsBlamedOnlyWithoutABetterCause(t *testing.T) {
	settings, cluster := servers.StartEtcd(t, servers.Options{Quota: 1 << 20}).Settings, keys.Cluster("default")
	kv := servers.Open(t, settings)
	commit := func(ops ...store.Op) error { return kv.Commit(t.Context(), nil, ops) }
	examine := func() (found []string) {
		for _, f := range diagnose.Run(t.Context(), diagnose.Target{KVStore: settings, Sources: sources}, diagnose.Scope{Cluster: true}).Findings {
			found = append(found, string(f.Check)+" "+f.Subject)
		}
		return found
	}
	require.NoError(t, commit(store.Op{Key: cluster.Nodes() + "down"}, store.Op{Key: cluster.Nodes() + "drained"},
		store.Op{Key: cluster.LeaderReport(), Value: []byte(`{"name": "one", "drained": ["drained"]}`)}))
	require.Equal(t, []string{"operator-not-running node down"}, examine())

	require.NoError(t, commit(store.Op{Key: cluster.LeaderReport(), Delete: true}))
	require.Equal(t, []string{"operator-not-running node down", "operator-not-running node drained", "no-leader cluster default"}, examine())

	for full := false; !full; {
		full = commit(store.Op{Key: "filler", Value: make([]byte, 64<<10)}) != nil
	}
	require.Equal(t, []string{"store-full etcd"}, examine())
}
