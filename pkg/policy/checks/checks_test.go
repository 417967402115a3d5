package checks

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/explain"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/workload"
)

func labelsOf(job string, meta ...string) []string {
	return append([]string{"netreap:nomad.job_id=" + job, "netreap:nomad.namespace=default"}, meta...)
}

func checking(labels []string, ports ...uint16) Workload {
	w := Workload{Labels: labels}
	for _, port := range ports {
		w.Checks = append(w.Checks, workload.CheckedPort{Port: port})
	}
	return w
}

// reachable asks Cilium's engine on which ports a peer may reach a workload.
func reachable(t *testing.T, rules policy.Rules, stored, from string, to []string) string {
	t.Helper()
	parsed, err := policy.Parse([]byte(stored))
	require.NoError(t, err)
	engine, err := explain.New(map[string]policy.Rules{ID: rules, "stored": parsed.Rules})
	require.NoError(t, err)
	matrix, err := engine.Matrix(t.Context(), []explain.Peer{{Labels: []string{from}}, {Labels: to}})
	require.NoError(t, err)
	return matrix.At(0, 1).String()
}

const closed = "{endpointSelector: {}, ingress: [{}]}"

func TestTheHostReachesJustTheCheckedPorts(t *testing.T) {
	old, next, other := labelsOf("web"), labelsOf("web", "nomad:version=2"), labelsOf("db")
	rules := Rules(Node{Agent: policy.Newest(), Workloads: []Workload{checking(old, 80, 0), checking(old, 90), checking(next, 81), checking(other)}})
	require.NoError(t, rules.Check(policy.Newest()))
	assert.Equal(t, "80/tcp, 90/tcp", reachable(t, rules, closed, "reserved:host", old))
	assert.Equal(t, "81/tcp", reachable(t, rules, closed, "reserved:host", next))
	assert.Empty(t, reachable(t, rules, closed, "reserved:host", other))
	assert.Empty(t, reachable(t, rules, closed, "reserved:remote-node", old))
	assert.Equal(t, "all ports", reachable(t, rules, "[]", "reserved:world", old), "it closes nothing")
	assert.Equal(t, "90/tcp", reachable(t, rules, "{endpointSelector: {}, ingressDeny: [{toPorts: [{ports: [{port: '80'}]}]}]}", "reserved:host", old))
}

func TestWithoutEnableDefaultDenyOnlyAClosedWorkloadGetsARule(t *testing.T) {
	agent, shut, open := policy.Agent{Minor: policy.OldestMinor}, labelsOf("shut"), labelsOf("open")
	rules := Rules(Node{Agent: agent, Workloads: []Workload{checking(shut, 80), checking(open, 80)}, Closed: func(l []string) bool { return slices.Equal(l, shut) }})
	require.NoError(t, rules.Check(agent))
	assert.Equal(t, "80/tcp", reachable(t, rules, closed, "reserved:host", shut))
	assert.Equal(t, "all ports", reachable(t, rules, "[]", "reserved:world", open))
}

func TestAWorkloadKeepsItsPortsUntilNomadHasBeenRead(t *testing.T) {
	web := labelsOf("web")
	held := Rules(Node{Agent: policy.Newest(), Workloads: []Workload{checking(web, 80), checking(labelsOf("gone"), 81)}})
	assert.Equal(t, held[1:], Rules(Node{Agent: policy.Newest(), Held: held, Workloads: []Workload{{Labels: web, Unread: true}}}))
	assert.Empty(t, Rules(Node{Agent: policy.Newest(), Held: held, Workloads: []Workload{{Labels: web}}}))
}
