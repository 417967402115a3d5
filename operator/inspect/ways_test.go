package inspect

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// TestExplainKnowsTheWaysOfAJobFile has the cases that TestDockerHost holds to packets.
func TestExplainKnowsTheWaysOfAJobFile(t *testing.T) {
	const (
		web       = "{endpointSelector: {matchLabels: {netreap:nomad.job_id: web}}, ingress: ["
		byLabel   = web + "{fromEndpoints: [{matchLabels: {netreap:nomad.job_id: friend}}]}]}"
		byNode    = web + "{fromEntities: [remote-node]}]}"
		fromHost  = "--from-labels reserved:host"
		fromAFar  = "--from default/friend"
		lowEgress = "{endpointSelector: {}, egress: [{toEndpoints: [{}], toPorts: [{ports: [{port: '1', endPort: 25000, protocol: TCP}]}]}]}"
	)
	for _, c := range []struct {
		policy, addressMode, args string
		status                    int
		says                      string
	}{
		{byLabel, "alloc", fromAFar, 0, "denied through the mapped port"},
		{byLabel, "auto", fromAFar, 2, "the peer is remote-node"},
		{byLabel, "auto", fromAFar + " --via direct", 0, `allowed by policy "p"`},
		{byLabel, "auto", "--from 192.0.2.7", 1, "denied through"},
		{byNode, "alloc", fromAFar, 2, "allowed through the mapped port"},
		{byNode, "alloc", "--from 192.0.2.7 --via mapped", 1, "denied through"},
		{lowEgress, "auto", fromAFar, 2, "(if Nomad chooses 25001)"},
		{byLabel, "auto", fromHost, 1, "denied by default"},
		{byLabel, "auto", fromHost + " --allow-checks", 0, "allowed by --allow-checks"},
		{byLabel, "auto", fromHost + " --allow-localhost always", 0, "--allow-localhost=always"},
		{byLabel, "auto", fromHost + " --enable-policy never", 0, "--enable-policy=never"},
		{byLabel, "auto", fromHost + " --policy-audit-mode", 0, "audit mode"},
		{"[]", "auto", fromHost + " --enable-policy always", 1, "--enable-policy=always"},
		{"{nodeSelector: {}, egress: [{}]}", "auto", fromHost, 0, "allowed"},
		{"{nodeSelector: {}, egress: [{}]}", "auto", fromHost + " --enable-host-firewall", 2, "host firewall"},
		{web + "{fromCIDR: [192.0.2.0/24]}], ingressDeny: [{fromEntities: [world-ipv4]}]}", "auto", "--from 192.0.2.7", 2, "denies world-ipv4"},
		{web + "{fromCIDR: [192.0.2.0/24]}], ingressDeny: [{fromEntities: [world-ipv4]}]}", "auto", "--from 192.0.2.7 --enable-ipv6", 1, "ingressDeny"},
		{web + "{fromNodes: [{}]}]}", "auto", "--from-labels reserved:remote-node", 2, "fromNodes"},
	} {
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, "p.yaml"), []byte(c.policy), 0o600))
		job := `{"ID": "web", "Namespace": "default", "TaskGroups": [{"Name": "main", "Networks": [{"Mode": "cni/cilium", "DynamicPorts": [{"Label": "http", "To": 80}]}],
			"Services": [{"PortLabel": "http", "AddressMode": "` + c.addressMode + `", "Checks": [{"Type": "tcp"}]}]}]}`
		got := execute(explainCommand(), job, "--job - --to default/web --port 80 -f "+dir+" "+c.args)
		assert.Equal(t, c.status, got.status, "%+v\n%+v", c, got)
		assert.Contains(t, got.stdout, c.says, "%+v\n%+v", c, got)
	}
}

func TestExplainJudgesAParameterizedJobByItsRuns(t *testing.T) {
	for key, status := range map[string]int{"job_id": 1, "parent_job_id": 0} {
		file := filepath.Join(t.TempDir(), "p.yaml")
		policy := "{endpointSelector: {}, ingress: [{fromEndpoints: [{matchLabels: {netreap:nomad." + key + ": report}}]}]}"
		require.NoError(t, os.WriteFile(file, []byte(policy), 0o600))
		job := `{"ID": "report", "Namespace": "default", "ParameterizedJob": {}, "TaskGroups": [{"Name": "main", "Networks": [{"Mode": "cni/cilium"}]}]}`
		got := execute(explainCommand(), job, "--job - --from default/report --to default/db --port 80 -f "+file)
		assert.Equal(t, status, got.status, "%s: %+v", key, got)
	}
}
