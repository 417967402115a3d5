package identities

import (
	"fmt"
	"path"
	"testing"

	cmtypes "github.com/cilium/cilium/pkg/clustermesh/types"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/test/servers"
)

func TestOnlyTheClustersUnusedIdentitiesAreFound(t *testing.T) {
	kv := servers.Open(t, servers.Etcd(t))
	var ops []store.Op
	for key, value := range map[string]string{
		ids + "300": "a:a=;", values + "a:a=;/node": "300",
		ids + "301": "a:a=;b:b=;",
		ids + "302": "a:url=x://y/../z;", path.Join(values, "a:url=x://y/../z;", "older-node"): "302",
		ids + "303":   "a:a=;",
		ids + "65600": "a:another-cluster=;",
	} {
		ops = append(ops, store.Op{Key: key, Value: []byte(value)})
	}
	require.NoError(t, kv.Commit(t.Context(), nil, ops))
	snapshot, err := Read(t.Context(), kv, kv.Kind())
	require.NoError(t, err)
	unused, total, err := snapshot.Unused(t.Context(), cmtypes.CiliumClusterConfig{})
	require.NoError(t, err)
	require.Equal(t, 4, total)
	require.Len(t, unused, 2)
	require.Equal(t, []string{ids + "301", ids + "303"}, []string{unused[0].Key, unused[1].Key})

	for _, identity := range snapshot.Identities {
		used, err := InUse(t.Context(), kv, identity)
		require.NoError(t, err)
		require.Equal(t, identity.Key == ids+"300" || identity.Key == ids+"302", used, identity.Key)
	}
}

func TestCostlyMetaIgnoresWhatOnlyTellsJobsApart(t *testing.T) {
	var s Snapshot
	for i := range 12 {
		s.Identities = append(s.Identities, store.Entry{Value: fmt.Appendf(nil, "nomad:app=%d;nomad:deploy=%d;netreap:nomad.job_id=%[1]d;", i%2, i)})
	}
	require.Equal(t, []MetaKey{{Key: "deploy", Extra: 10, Values: 12}}, s.CostlyMeta())
}
