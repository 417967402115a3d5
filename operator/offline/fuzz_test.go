package offline

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/workload"
)

// FuzzJob also reaches the variables in a job's names, and the ports of its services and checks.
func FuzzJob(f *testing.F) {
	f.Add([]byte(`{"Job": {"ID": "a", "Meta": {"k": "v", "netreap.policy": "{}"}, "TaskGroups": [{"Name": "g", "Meta": {"x": "${NOMAD_META_k}"},
		"Networks": [{"Mode": "cni/cilium", "DynamicPorts": [{"Label": "http", "To": 80}]}], "Tasks": [{"Name": "t", "Driver": "docker", "Config": {"network_mode": "host"}}],
		"Services": [{"Name": "${NOMAD_JOB_NAME}-${NOMAD_META_k}", "PortLabel": "http", "Meta": {"netreap_port": "${NOMAD_PORT_http}"}, "Checks": [{"Type": "tcp", "PortLabel": "81"}]}]}]}}`))
	filter, err := workload.NewFilter(nil, "")
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, data []byte) {
		job, err := parseJob(data)
		if err != nil {
			return
		}
		for _, group := range job.TaskGroups {
			job.Ungoverned(group.Name)
			exposure := job.Exposure(group.Name, nil)
			for _, block := range job.Services(group.Name, workload.Placement{}) {
				block.Port(exposure.Mapped)
			}
			result, _ := workload.Labels(job, group.Name, workload.Options{Filter: filter, Services: true, JobPolicies: true})
			for _, label := range result.Labels {
				require.Regexp(t, `^(netreap|nomad):`, label)
			}
			require.NoError(t, workload.CheckMeta(result.Labels), "a job has chosen its own identity")
		}
	})
}
