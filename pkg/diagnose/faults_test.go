package diagnose_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/diagnose"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/test/servers"
)

func TestEachFaultIsOneFinding(t *testing.T) {
	settings, cluster := servers.Etcd(t), keys.Cluster("default")
	audit := report.Fault{Kind: report.FaultNotEnforcing, Subject: "the agent", Cause: "it audits", Remedy: "turn that off"}
	stray := report.Fault{Kind: report.FaultStrayRules, Subject: "old.yaml", Cause: "it is loaded", Remedy: "remove it"}
	one := report.Node{Name: "one"}.WithFaults([]report.Fault{audit})
	ops := []store.Op{{Key: cluster.LeaderReport(), Value: []byte(`{"name": "one"}`)}}
	for _, node := range []report.Node{one, report.Node{Name: "two", Error: "the disk is full"}.WithFaults([]report.Fault{audit, stray})} {
		value, err := json.Marshal(node)
		require.NoError(t, err)
		ops = append(ops, store.Op{Key: cluster.Reports() + node.Name, Value: value})
	}
	require.NoError(t, servers.Open(t, settings).Commit(t.Context(), nil, ops))

	all := []diagnose.Finding{
		{Check: "not-enforcing", Subject: "node one, the agent", Problem: "it audits", Fix: "turn that off"},
		{Check: "stray-rules", Subject: "node two, old.yaml", Problem: "it is loaded", Fix: "remove it"},
		{Check: "not-enforcing", Subject: "node two, the agent", Problem: "it audits", Fix: "turn that off"},
		{Check: diagnose.NodeNotUpToDate, Subject: "node two", Problem: "the disk is full", Fix: "run `netreap doctor` there"},
	}
	for name, c := range map[string]struct {
		target     diagnose.Target
		skipFaults bool
		want       []diagnose.Finding
	}{
		"from anywhere":                  {target: diagnose.Target{KVStore: settings}, want: all},
		"on the node":                    {target: diagnose.Target{KVStore: settings, Own: one}, want: all},
		"on the node, with no kvstore":   {target: diagnose.Target{Own: one}, want: all[:1]},
		"on the node, which is now well": {target: diagnose.Target{KVStore: settings, Own: report.Node{Name: "one"}}, want: all[1:]},
		"in the operator's own rounds":   {target: diagnose.Target{KVStore: settings, Own: one}, skipFaults: true, want: all[3:]},
	} {
		c.target.Sources = sources
		require.Equal(t, c.want, diagnose.Run(t.Context(), c.target, diagnose.Scope{Cluster: true, SkipFaults: c.skipFaults}).Findings, name)
	}
}
