package identities

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/guard"
	"github.com/netreap/netreap/pkg/workload"
)

func TestWhatIsKnownOfAnIdentityWithNoClaim(t *testing.T) {
	const namespace, job = "netreap:nomad.namespace=", " netreap:nomad.job_id="
	for name, c := range map[string]struct {
		number  uint64
		labels  string
		partial bool
		want    guard.Evidence
		spared  bool
	}{
		"a run that is over":             {labels: namespace + "ci" + job + "build/dispatch-1", want: guard.Dead},
		"the same, with a node unknown":  {labels: namespace + "ci" + job + "build/dispatch-1", partial: true, want: guard.Unproven},
		"one that a node names":          {number: 300, labels: namespace + "ci" + job + "web", want: guard.InUse},
		"a run on a silent node":         {labels: namespace + "ci" + job + "build/dispatch-2", spared: true},
		"the same, as a shared identity": {labels: namespace + "ci" + job + "build", spared: true},
		"the same, with no job label":    {labels: namespace + "ci", spared: true},
		"its name in another namespace":  {labels: namespace + "prod" + job + "build", want: guard.Dead},
		"no job's":                       {labels: "container:app=web", want: guard.Unproven},
		"meta that looks like a job":     {labels: "nomad:nomad.job_id=web", want: guard.Unproven},
	} {
		use := NewUse()
		use.Partial = c.partial
		use.AddNumbers([]uint32{300})
		require.NoError(t, use.AddGroup(workload.Job{ID: "build/dispatch-2", ParentID: "build", Namespace: "ci", TaskGroups: []workload.Group{{Name: "main"}}}, "main"))
		evidence, spared := use.Judge(c.number, strings.Fields(c.labels))
		require.Equal(t, c.want, evidence, name)
		require.Equal(t, c.spared, spared, name)
	}
}
