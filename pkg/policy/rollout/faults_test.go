package rollout

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/policy/progress"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

func TestANodeWithFaultsGivesThemAllAndIsWaitedFor(t *testing.T) {
	written := observe(9, store.Entry{Key: "p/a", Revision: 5})
	node := at(written, "p/a")
	node.Error = "the disk is full"
	node = node.WithFaults([]report.Fault{
		{Kind: report.FaultNotEnforcing, Subject: "the agent", Cause: "it audits", Remedy: "turn that off"},
		{Kind: report.FaultStrayRules, Subject: "old.yaml", Cause: "it is loaded", Remedy: "remove it"},
	})
	e := goal{states: []progress.State{written}}.judge(overview.Fleet{Reports: []report.Node{node}}, false)
	require.Equal(t, Faulty, e.Nodes[0].State)
	require.Equal(t, "old.yaml: it is loaded; remove it\nthe agent: it audits; turn that off\nthe disk is full", e.Nodes[0].Reason)
	require.False(t, e.Complete)
	require.False(t, e.settled())
}
