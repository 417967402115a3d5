package view

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/flow"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/ledger"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/policy/catalog"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/test/flows"
	"github.com/netreap/netreap/test/servers"
)

// cluster has one policy, which lets shop/db be reached only on port 5432, and one node's records.
func cluster(t *testing.T, records ...string) Cluster {
	kv := servers.Open(t, servers.Etcd(t))
	const db = `{endpointSelector: {matchLabels: {"netreap:nomad.job_id": db}}, ingress: [{fromEntities: [all], toPorts: [{ports: [{port: "5432"}]}]}]}`
	require.NoError(t, kv.Commit(t.Context(), nil, []store.Op{
		{Key: "p/db", Value: []byte(db)},
		{Key: flow.Keys(keys.DefaultCluster).Nodes() + "one", Value: flows.Node(time.Now(), records...).Encode()},
	}))
	return Cluster{
		Stores: overview.Stores{KV: kv, PolicyStore: kv, Cluster: keys.DefaultCluster, Sources: []ledger.Source{ledger.PrefixSource("p")}},
		Own:    catalog.Policies{Store: kv, Prefix: "p/"},
	}
}

func TestTrafficJudgesANamespacesConnectionsByThePresentPolicies(t *testing.T) {
	c := cluster(t, "shop/web shop/db 5432/tcp", "lab/probe shop/db 22/tcp dropped", "shop/web shop/db 80/tcp", "lab/probe lab/other 80/tcp")
	traffic, err := c.Traffic(t.Context(), "shop")
	require.NoError(t, err)
	var got []string
	for _, one := range traffic.Connections {
		got = append(got, fmt.Sprint(one.Record, ": ", one.Now, " ", one.Policies))
	}
	assert.ElementsMatch(t, []string{
		"shop/web/main to shop/db/main, 5432/tcp: allowed []",
		"shop/web/main to shop/db/main, 80/tcp: denied []",
		"lab/probe/main to shop/db/main, 22/tcp: denied [db]",
	}, got)
}

func TestAnUnknownPolicyIsToldFromAStoreThatIsAway(t *testing.T) {
	c := cluster(t)
	p, err := c.Policy(t.Context(), "db")
	require.NoError(t, err)
	assert.Len(t, p.Rules, 1)
	for _, name := range []string{"", "typo", ledger.VariableID("shop", "db")} {
		_, err := c.Policy(t.Context(), name)
		assert.True(t, overview.IsBadQuestion(err), "%q: %v", name, err)
	}
	ended, end := context.WithCancel(t.Context())
	end()
	_, err = c.Policy(ended, "typo")
	require.Error(t, err)
	assert.False(t, overview.IsBadQuestion(err))
}
