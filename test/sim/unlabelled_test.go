package sim_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/workload"
)

func TestAWorkloadWithTooMuchMetaIsReportedUntilItHasLess(t *testing.T) {
	t.Parallel()
	s := newSite(t, 20)
	meta := map[string]string{}
	for n := range 4000 {
		meta[fmt.Sprintf("k%060d", n)] = strings.Repeat("v", 60)
	}
	id, err := s.Run("padded", meta)
	require.NoError(t, err)
	s.restartOperator("--role=node")
	s.awaitVerdicts(true, true)
	s.eventually(func(c *assert.CollectT) {
		faults := s.report(c).Faults
		require.Len(c, faults, 1)
		require.Equal(c, report.FaultUnlabelled, faults[0].Kind)
		require.Contains(c, faults[0].String(), `job "padded" in namespace "default": it is reserved:init, so its traffic is dropped: its meta is too large`)
	})
	require.Equal(t, []string{workload.LabelInit}, s.Agent.Labels(id))

	s.Nomad.UpdateInPlace(id, workload.Job{ID: "padded", Namespace: "default", Meta: map[string]string{"a": "b"}, TaskGroups: []workload.Group{{Name: "main"}}})
	s.awaitLabel(id, "nomad:a=b", true)
	s.eventually(func(c *assert.CollectT) { require.Empty(c, s.report(c).Faults) })
}
