package inspect

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/report"
)

func TestStatusShowsEachFaultOnceAsText(t *testing.T) {
	r := report.Node{Name: "one"}.WithFaults([]report.Fault{
		{Kind: report.FaultNotEnforcing, Subject: "the agent", Cause: "it audits", Remedy: "turn that off"},
		{Kind: report.FaultStrayRules, Subject: "\x1b[2J.yaml", Cause: "it is loaded", Remedy: "remove it"},
	})
	node, cluster := overview.Node{Report: r}, overview.Cluster{Fleet: overview.Fleet{Leader: &report.Leader{}, Reports: []report.Node{r}}}
	require.False(t, nodeIsFine(node))
	require.False(t, clusterIsFine(cluster))

	var local, all page
	writeNode(&local, node)
	writeCluster(&all, cluster)
	require.Contains(t, local.String(), "not ready")
	for _, text := range []string{local.String(), all.String()} {
		for _, part := range []string{"it audits", "turn that off", "it is loaded", "remove it"} {
			require.Equal(t, 1, strings.Count(text, part), text)
		}
		require.NotContains(t, text, "\x1b")
	}
}
