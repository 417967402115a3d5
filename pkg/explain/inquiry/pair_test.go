package inquiry

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/explain"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/ledger"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/workload"
	"github.com/netreap/netreap/test/servers"
)

// cluster runs the jobs a, b and c, on no known node. put writes a key.
func cluster(t *testing.T) (stores overview.Stores, put func(key, value string)) {
	kv := servers.Open(t, servers.Etcd(t))
	put = func(key, value string) {
		require.NoError(t, kv.Commit(t.Context(), nil, []store.Op{{Key: key, Value: []byte(value)}}))
	}
	for i, job := range []string{"a", "b", "c"} {
		labels := "netreap:nomad.job_id=" + job + ";netreap:nomad.namespace=shop;netreap:nomad.task_group_id=main;"
		put(fmt.Sprint("cilium/state/identities/v1/id/", 1000+i), labels)
		put("cilium/state/identities/v1/value/"+labels+"/192.0.2.1", fmt.Sprint(1000+i))
	}
	return overview.Stores{KV: kv, PolicyStore: kv, Cluster: keys.DefaultCluster, Sources: []ledger.Source{ledger.PrefixSource("p")}}, put
}

func job(id string) string { return `{matchLabels: {"netreap:nomad.job_id": ` + id + `}}` }

func summary(pair Pair) (lines []string) {
	for _, v := range pair.Verdicts {
		lines = append(lines, fmt.Sprintf("%s to %s: %s on %s", v.From, v.To, v.Word, v.Ports))
	}
	return lines
}

// TestEachCellAgreesWithItsVerdict compares two computations that share only Cilium's engine.
func TestEachCellAgreesWithItsVerdict(t *testing.T) {
	stores, put := cluster(t)
	put("p/b", `{endpointSelector: `+job("b")+`, ingress: [{fromEndpoints: [`+job("a")+`], toPorts: [{ports: [{port: "80", endPort: 90}, {port: "65535", protocol: UDP}]}]}, {fromEntities: [host]}]}`)
	put("p/deny", `{endpointSelector: {}, enableDefaultDeny: {ingress: false}, ingressDeny: [{fromEntities: [all], toPorts: [{ports: [{port: "85", protocol: TCP}]}]}]}`)
	put("p/c", `{endpointSelector: `+job("c")+`, egress: [{toEntities: [world, remote-node], toPorts: [{ports: [{port: "1", protocol: SCTP}]}]}]}`)
	m, err := stores.WholeMap(t.Context(), "")
	require.NoError(t, err)
	names := append([]string{"shop/a", "shop/b", "shop/c"}, m.Others...)
	for i, from := range names {
		for j, to := range names {
			if min(i, j) >= len(m.Workloads) {
				continue
			}
			pair, err := AskPair(t.Context(), stores, from, to, "")
			require.NoError(t, err)
			var allowed, judged explain.Ports
			for _, v := range pair.Verdicts {
				if judged = judged.With(v.ports); v.Word == "allowed" {
					allowed = allowed.With(v.ports)
				}
			}
			assert.Equal(t, explain.AllPorts(), judged)
			assert.Equal(t, m.Ports[m.Cells[i][j]], allowed.String(), "%s to %s", from, to)
		}
	}
	assert.Greater(t, len(m.Ports), 4)
}

func TestTheOutsideIsJudgedByItsParts(t *testing.T) {
	stores, put := cluster(t)
	put("p/a", `{endpointSelector: `+job("a")+`, egress: [{toCIDRSet: [{cidr: 10.0.0.0/8, except: [10.0.0.0/9]}]}], egressDeny: [{toCIDR: [10.255.255.255/32]}]}`)
	pair, err := AskPair(t.Context(), stores, "shop/a", "outside", "")
	require.NoError(t, err)
	assert.ElementsMatch(t, []string{
		"shop/a/main to 10.128.0.0 to 10.255.255.254: allowed on all ports",
		"shop/a/main to 10.255.255.255/32: denied on all ports",
		"shop/a/main to the rest of the outside: denied on all ports",
	}, summary(pair))
	assert.True(t, slices.ContainsFunc(pair.Entries, func(e Entry) bool { return e.Section == "egressDeny" && strings.Contains(e.Text, "10.255.255.255") }))
	m, err := stores.WholeMap(t.Context(), "")
	require.NoError(t, err)
	assert.Equal(t, []overview.ByAddress{{Out: true}, {}}, m.ByAddress[:2])
}

func TestABadPolicyCountsAsTheNodesEnforceIt(t *testing.T) {
	stores, put := cluster(t)
	put("p/b", `{"ingres": []}`)
	closed := map[string]json.RawMessage{"b": []byte(`[{"endpointSelector":{"matchLabels":{"netreap:nomad.job_id":"b"}},"ingress":[{}]}]`)}
	refusing := func(enforcing string, instead map[string]json.RawMessage) report.Node {
		return report.Node{Instead: instead, Problems: []report.Problem{{Source: report.SourcePrefix, Key: "p/b", Enforcing: enforcing}}}
	}
	lastGood, nothing := refusing(report.EnforcingLastGood, closed), refusing(report.EnforcingNothing, nil)
	for name, c := range map[string]struct {
		nodes [2]report.Node
		// word is empty where there is no sure answer.
		word string
	}{
		"both keep the last good version": {[2]report.Node{lastGood, lastGood}, "denied"},
		"neither has one":                 {[2]report.Node{nothing, nothing}, "allowed"},
		"the first is new":                {[2]report.Node{nothing, lastGood}, ""},
		"the second is new":               {[2]report.Node{lastGood, nothing}, ""},
		"one does not say which":          {[2]report.Node{lastGood, refusing(report.EnforcingLastGood, nil)}, ""},
		"one holds a removal":             {[2]report.Node{lastGood, {Instead: closed, Holds: []report.Hold{{ID: "a"}}}}, ""},
	} {
		for i, node := range c.nodes {
			value, err := json.Marshal(node)
			require.NoError(t, err)
			put(fmt.Sprint(stores.Cluster.Reports(), "node", i), string(value))
		}
		pair, err := AskPair(t.Context(), stores, "shop/a", "shop/b", "80")
		require.NoError(t, err)
		if assert.Equal(t, c.word == "", pair.Unsure != "", "%s: %s", name, pair.Unsure); c.word != "" {
			assert.Equal(t, []string{"shop/a/main to shop/b/main: " + c.word + " on 80/tcp"}, summary(pair), name)
		}
	}
}

func TestANodesMappedPortHasItsWorkloadsVerdict(t *testing.T) {
	stores, put := cluster(t)
	put("p/b", `{endpointSelector: `+job("b")+`, ingress: [{}]}`)
	mapped := workload.Exposure{Mapped: []workload.MappedPort{{Label: "http", Port: 25000, To: 80, Address: netip.MustParseAddr("198.51.100.1")}}}
	node, err := json.Marshal(report.Node{Identities: []uint32{1000, 1001}, Network: &report.Network{Allocations: []report.Allocation{{Identity: 1001, Exposure: mapped}}}})
	require.NoError(t, err)
	put(stores.Cluster.Reports()+"one", string(node))
	pair, err := AskPair(t.Context(), stores, "shop/a", "node:one", "")
	require.NoError(t, err)
	assert.Contains(t, summary(pair), "shop/a/main to node:one (port 80 of shop/b/main): denied on 25000/tcp, 25000/udp")
}

func TestAMistakeIsToldFromAStoreThatIsAway(t *testing.T) {
	stores, _ := cluster(t)
	for _, q := range [][3]string{
		{"", "shop/b", ""}, {"shop/a", "shop/b", "70000"}, {"shop/typo", "shop/b", ""},
		{"shop/a", "node:none", ""}, {"shop/a", "shop/b", "label"}, {"shop/a", "none.shop.service.nomad", ""},
	} {
		_, err := AskPair(t.Context(), stores, q[0], q[1], q[2])
		assert.True(t, overview.IsBadQuestion(err), "%q: %v", q, err)
	}
	ended, end := context.WithCancel(t.Context())
	end()
	_, err := AskPair(ended, stores, "shop/a", "shop/b", "")
	require.Error(t, err)
	assert.False(t, overview.IsBadQuestion(err))
}
