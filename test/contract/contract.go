// Package contract is what netreap relies on in an agent and in Nomad. The
// same tests run on the real components and on the simulated ones.
package contract

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policydir"
	"github.com/netreap/netreap/pkg/rest"
	"github.com/netreap/netreap/pkg/workload"
)

// Node is a node with no operator, which runs one allocation of the job "subject".
type Node struct {
	Agent        *agent.Client
	RestartAgent func() error
	// Audit turns the running agent's audit mode on or off.
	Audit func(on bool) error
	// PolicyDir is the agent's, as the test sees it.
	PolicyDir  string
	Nomad      *nomad.Client
	Allocation string
}

const absentID = "ffffffff-ffff-4fff-8fff-ffffffffffff"

func eventually(t *testing.T, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, time.Minute, 100*time.Millisecond)
}

// Run runs the contract. It ends by deleting the allocation's endpoint.
func Run(t *testing.T, n Node) {
	settings, err := n.Agent.Settings(t.Context())
	require.NoError(t, err)
	require.NotEmpty(t, settings.NodeName)
	require.NotContains(t, settings.NodeName, "/")
	require.NotEmpty(t, settings.KVStore.Options)
	require.Equal(t, "kvstore", settings.IdentityMode)
	require.Equal(t, settings.Features.Minor > 15, settings.PolicyDir != "")

	t.Run("nomad", n.testNomad)
	if settings.PolicyDir != "" {
		t.Run("directory", func(t *testing.T) { n.testDirectory(t, settings.Features) })
		t.Run("read-back", func(t *testing.T) { n.testReadBack(t, settings.Features) })
	} else {
		t.Run("rest", func(t *testing.T) { n.testREST(t, settings.Features) })
		t.Run("audit mode", n.testAuditMode)
	}
	t.Run("endpoints", n.testEndpoints)
}

func (n Node) testNomad(t *testing.T) {
	allocation, err := n.Nomad.Allocation(t.Context(), n.Allocation)
	require.NoError(t, err)
	require.Equal(t, "subject", allocation.Job.ID)
	require.False(t, allocation.Ended())
	local, err := n.Nomad.LocalNode(t.Context())
	require.NoError(t, err)
	require.Equal(t, allocation.NodeID, local)
	require.NoError(t, n.Nomad.CheckNode(t.Context(), local))
	region, err := n.Nomad.Region(t.Context())
	require.NoError(t, err)
	require.Equal(t, "global", region)

	_, err = n.Nomad.Allocation(t.Context(), absentID)
	require.ErrorIs(t, err, nomad.ErrNotFound)
	require.ErrorIs(t, n.Nomad.CheckNode(t.Context(), absentID), nomad.ErrNotFound)
	for id, want := range map[string]int{local: 1, absentID: 0} {
		count, err := n.Nomad.CountAllocations(t.Context(), id)
		require.NoError(t, err)
		require.Equal(t, want, count)
	}
}

func (n Node) testEndpoints(t *testing.T) {
	var e agent.Endpoint
	eventually(t, func(c *assert.CollectT) {
		all, err := n.Agent.Endpoints(t.Context())
		require.NoError(c, err)
		at := slices.IndexFunc(all, func(e agent.Endpoint) bool { return e.ContainerID == n.Allocation })
		require.GreaterOrEqual(c, at, 0)
		e = all[at]
		require.Equal(c, "ready", e.State)
	})
	require.Equal(t, []string{workload.LabelInit}, e.Labels)
	require.DirExists(t, filepath.Join(n.Agent.StateDir(), strconv.Itoa(int(e.ID))))

	want := []string{"netreap:nomad.job_id=subject", "nomad:empty", "nomad:url=https://example.com/a b=c"}
	eventually(t, func(c *assert.CollectT) {
		_ = n.Agent.SetLabels(t.Context(), e, want) // It may report a failure although it worked.
		now, err := n.Agent.Endpoint(t.Context(), e.ID)
		require.NoError(c, err)
		require.ElementsMatch(c, want, now.Labels)
	})
	require.NoError(t, n.Agent.DeleteEndpoint(t.Context(), e))
	_, err := n.Agent.Endpoint(t.Context(), e.ID)
	require.True(t, agent.IsNotFound(err), "%v", err)
	require.NoError(t, n.Agent.DeleteEndpoint(t.Context(), e))
}

func rule(job, labels string) string {
	return `[{"endpointSelector":{"matchLabels":{"job":"` + job + `"}},"ingress":[{"toPorts":[{"ports":[{"port":"80"}]}]}],"labels":[` + labels + `]}]`
}

func (n Node) restart(t *testing.T) {
	before, err := n.Agent.Run()
	require.NoError(t, err)
	require.NoError(t, n.RestartAgent())
	after, err := n.Agent.Run()
	require.NoError(t, err)
	require.NotEqual(t, before, after)
}

func (n Node) testDirectory(t *testing.T, features policy.Agent) {
	dir, err := policydir.Open(n.PolicyDir)
	require.NoError(t, err)
	dir.Set(policydir.Record{ID: "a", Rules: []byte(rule("a", ""))})
	_, err = dir.Flush(features)
	require.NoError(t, err)
	loaded := func(want bool) func(*assert.CollectT) {
		return func(c *assert.CollectT) {
			var marks policydir.Marks
			revision, err := n.Agent.ScanRules(t.Context(), func(r io.Reader) (err error) {
				marks, err = policydir.ScanMarks(r)
				return err
			})
			require.NoError(c, err)
			require.Positive(c, revision)
			require.Equal(c, want, marks.Covers(dir.Marks()))
		}
	}
	eventually(t, loaded(true))
	n.restart(t)
	eventually(t, loaded(true))
	files, err := filepath.Glob(filepath.Join(n.PolicyDir, "*.yaml"))
	require.NoError(t, err)
	require.NoError(t, os.Remove(files[0]))
	eventually(t, loaded(false))
}

func (n Node) testREST(t *testing.T, features policy.Agent) {
	requireJobs := func(want ...string) {
		t.Helper()
		data, _, err := n.Agent.Rules(t.Context())
		require.NoError(t, err)
		rules, err := policy.Decode(data)
		require.NoError(t, err)
		var jobs []string
		for _, rule := range rules {
			for _, key := range []string{"job", "any:job"} {
				if job := rule.EndpointSelector.MatchLabels[key]; job != "" {
					jobs = append(jobs, job)
				}
			}
		}
		require.ElementsMatch(t, want, jobs)
	}
	flush := func(sink *rest.Sink) uint64 {
		t.Helper()
		revision, err := sink.Flush(t.Context())
		require.NoError(t, err)
		return revision
	}
	for _, rules := range []string{rule("theirs", `{"key":"owner","value":"them","source":"unspec"}`), rule("bare", ""), rule("single", "")} {
		_, err := n.Agent.AddRules(t.Context(), []byte(rules))
		require.NoError(t, err)
	}
	own := `{"key":"team","value":"x"}`
	set := func(sink *rest.Sink, version string) {
		sink.Set("plain", []byte(rule("plain"+version, own)))
		sink.Set(" a,b", []byte(rule("comma"+version, own)))
		sink.Set("key:k", []byte(rule("single"+version, "")))
	}

	sink := rest.NewSink(n.Agent, features)
	set(sink, "")
	flush(sink)
	requireJobs("theirs", "bare", "plain", "comma", "single")
	set(sink, "2")
	flush(sink)
	requireJobs("theirs", "bare", "plain2", "comma2", "single2")

	// Rules that the agent refuses hold up no others, and leave the last version in force.
	invalid := func(job string) []byte { return []byte(strings.Replace(rule(job, ""), `"80"`, `"70000"`, 1)) }
	sink.Set("plain", invalid("plain3"))
	sink.Set("invalid", invalid("invalid"))
	sink.Set("valid", []byte(rule("valid", "")))
	flush(sink)
	requireJobs("theirs", "bare", "plain2", "comma2", "single2", "valid")
	held := map[string]bool{}
	for _, refusal := range sink.TakeRefusals() {
		require.ErrorContains(t, refusal.Reason, "70000")
		held[refusal.ID] = refusal.Held
	}
	require.Equal(t, map[string]bool{"plain": true, "invalid": false}, held)
	set(sink, "2")
	sink.Delete("invalid")
	sink.Delete("valid")
	revision := flush(sink)
	require.Empty(t, sink.TakeRefusals())

	restarted := rest.NewSink(n.Agent, features)
	set(restarted, "2")
	require.Equal(t, revision, flush(restarted), "rules that the agent has were sent again")

	// Another program's write is noticed even when one of ours follows it at once.
	_, err := n.Agent.DeleteLabelled(t.Context(), policy.NameLabel("plain"))
	require.NoError(t, err)
	restarted.Set("late", []byte(rule("late", "")))
	flush(restarted)
	flush(restarted)
	requireJobs("theirs", "bare", "plain2", "comma2", "single2", "late")

	_, err = n.Agent.AddRules(t.Context(), []byte("[]"))
	require.ErrorContains(t, err, "delete all rules")
	require.NoError(t, restarted.Clear(t.Context()))
	requireJobs("theirs", "bare")
	n.restart(t)
	requireJobs()
}
