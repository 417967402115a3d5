package rollout

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/policy/progress"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

func TestADrainedNodeIsNamedAndNotWaitedFor(t *testing.T) {
	written := observe(9, store.Entry{Key: "p/a", Revision: 5})
	for name, c := range map[string]struct {
		others                 overview.Fleet
		ignoreSilent, complete bool
	}{
		"beside a node that enforces": {others: overview.Fleet{Reports: []report.Node{at(written)}}, complete: true},
		"beside one that is behind":   {others: overview.Fleet{Reports: []report.Node{at(observe(2))}}},
		"beside a silent one":         {others: overview.Fleet{Reports: []report.Node{at(written)}, Silent: []string{"down"}}},
		"beside only an ignored one":  {others: overview.Fleet{Silent: []string{"down"}}, ignoreSilent: true},
		"alone":                       {complete: true},
	} {
		c.others.Drained = []string{"away"}
		e := goal{states: []progress.State{written}}.judge(c.others, c.ignoreSilent)
		require.Equal(t, c.complete, e.Complete, name)
		require.Equal(t, c.complete, e.settled(), name)
		require.Equal(t, Drained, e.Nodes[len(e.Nodes)-1].State, name)
	}
}
