package inspect

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestExplainAndLabelsAgreeOnReservedMeta(t *testing.T) {
	policies := filepath.Join(t.TempDir(), "other.yaml")
	require.NoError(t, os.WriteFile(policies, []byte("{endpointSelector: {matchLabels: {nomad:tier: db}}, ingress: [{}]}"), 0o600))
	const job = `{"ID": "shop", "Namespace": "default", "Meta": {"host": "shop.example.com", "init": "tini"}, "TaskGroups": [{"Name": "main", "Networks": [{"Mode": "cni/cilium"}]}]}`
	explain := "-f " + policies + " --port 80 --from 192.0.2.7 "

	labels := execute(labelsCommand(), job, "-")
	assert.NotContains(t, labels.stdout, "nomad:")
	planned := execute(explainCommand(), job, explain+"--job - --to default/shop")
	assert.Zero(t, planned.status, "no policy selects the job: %s", planned.stdout)
	for _, key := range []string{"host", "init"} {
		assert.Contains(t, labels.stderr, `meta "`+key+`" is left out`)
		assert.Contains(t, planned.stderr, `meta "`+key+`" is left out`)

		given := execute(explainCommand(), "", explain+"--to-labels nomad:tier=db,nomad:"+key+"=x")
		assert.Equal(t, 2, given.status, "the verdict depends on the agent")
		assert.Contains(t, given.stderr, "reserved:"+key)
	}
}
