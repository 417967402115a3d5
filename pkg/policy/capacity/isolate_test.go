package capacity_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/explain"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/capacity"
	"github.com/netreap/netreap/pkg/report"
)

// site is a node with maps of 1,000 entries, on which web lets its namespace in on 10 ports.
type site struct {
	capacity.Node
	capacity.Isolation
	t *testing.T
}

func newSite(t *testing.T) *site {
	s := &site{t: t, Node: capacity.Node{
		Counter: capacity.NewCounter(policy.Newest(), 500), Limit: 1000, Workloads: [][]string{job("web"), job("db")}, Now: time.Unix(1, 0),
	}}
	s.put(fromNamespace(jobSelector("web"), 10))
	return s
}

// after lets some time pass, and says whether web is isolated then.
func (s *site) after(d time.Duration) bool {
	s.Now = s.Now.Add(d)
	s.Isolation = s.Next(s.Node)
	require.False(s.t, s.Has(job("db")))
	return s.Has(job("web"))
}

func (s *site) identities(count int) bool {
	s.Counter.SetIdentities(runs(count))
	return s.after(0)
}

func (s *site) put(rules string) bool {
	s.Counter.Apply(set(record(s.t, "wide", rules)))
	s.PoliciesChanged = true
	defer func() { s.PoliciesChanged = false }()
	return s.after(0)
}

func (s *site) restart() { s.Isolation = capacity.Resume(s.Rules(policy.Newest()), s.Node) }

func TestIsolation(t *testing.T) {
	web := jobSelector("web")
	t.Run("begins one entry past the limit", func(t *testing.T) {
		s := newSite(t)
		require.False(t, s.identities(100))
		require.Empty(t, s.Faults())
		require.True(t, s.identities(101))
		require.Equal(t, []report.Fault{{
			Kind: report.FaultMapFull, Subject: `job "default/web", group "main"`,
			Cause: `its rules need about 1010 entries in a policy map of 1000, so all its traffic is dropped. ` +
				`Policy "wide" costs most, and 101 of the 101 identities among its peers are unused`,
			Remedy: "the leader collects unused identities, unless `netreap status` shows them held; " +
				"or name fewer peers or ports in that policy, or raise the agents' --bpf-policy-map-max",
		}}, s.Faults())
	})
	t.Run("keeps its text while a few identities come and go", func(t *testing.T) {
		s := newSite(t)
		require.True(t, s.identities(110))
		first := s.Faults()
		require.True(t, s.identities(115))
		require.Equal(t, first, s.Faults())
		require.True(t, s.identities(200))
		require.Contains(t, s.Faults()[0].Cause, "about 2000 entries")
	})
	t.Run("counts a workload that has no identity yet, once", func(t *testing.T) {
		s := newSite(t)
		s.Counter.SetIdentities(capacity.Including(runs(99), [][]string{job("web"), job("web"), runs(1)[0].Labels}))
		require.False(t, s.after(0))
		s.Counter.SetIdentities(capacity.Including(runs(100), [][]string{job("web")}))
		require.True(t, s.after(0))
	})
	t.Run("ends with the change that corrects the policy", func(t *testing.T) {
		s := newSite(t)
		require.True(t, s.identities(110))
		require.False(t, s.put(fromNamespace(web, 9)))
	})
	t.Run("ends soon after the identities are collected", func(t *testing.T) {
		s := newSite(t)
		require.True(t, s.identities(110))
		require.True(t, s.identities(5))
		require.False(t, s.after(3*time.Second))
	})
	t.Run("does not follow a count that hovers at the limit", func(t *testing.T) {
		s := newSite(t)
		for range 5 {
			require.True(t, s.identities(101))
			require.True(t, s.identities(99))
			require.True(t, s.after(40*time.Second))
		}
		require.False(t, s.after(20*time.Second))
	})
	t.Run("outlasts a restart that cannot list the identities", func(t *testing.T) {
		s := newSite(t)
		require.True(t, s.identities(110))
		s.Counter.SetIdentities(nil)
		s.Outdated = true
		s.restart()
		require.True(t, s.after(0))
		require.True(t, s.after(time.Hour))
	})
	t.Run("goes with the workload", func(t *testing.T) {
		s := newSite(t)
		require.True(t, s.identities(110))
		s.Workloads = s.Workloads[1:]
		require.False(t, s.after(0))
		require.Empty(t, s.Rules(policy.Newest()))
	})
	t.Run("of a map that only the agent finds full waits for smaller rules", func(t *testing.T) {
		s := newSite(t)
		require.False(t, s.identities(60))
		s.Overflowed = [][]string{job("web")}
		require.True(t, s.after(0))
		s.Overflowed = nil
		s.restart()
		require.True(t, s.after(0))
		require.True(t, s.after(time.Hour))
		require.True(t, s.put(fromNamespace(web, 11)))
		require.Contains(t, s.Faults()[0].Cause, "more than the 1000 entries")
		require.False(t, s.put(fromNamespace(web, 9)))
	})
	t.Run("of such a map ends when the agent comes back with a larger one", func(t *testing.T) {
		s := newSite(t)
		s.Overflowed = [][]string{job("web")}
		require.True(t, s.identities(60))
		s.Overflowed, s.Limit = nil, 2000
		s.restart()
		require.True(t, s.after(0))
		require.False(t, s.after(3*time.Second))
	})
	t.Run("spares a failing map that cannot be full", func(t *testing.T) {
		s := newSite(t)
		s.Overflowed = [][]string{job("web")}
		require.False(t, s.identities(3))
		require.True(t, s.put(`{"endpointSelector": `+web+`, "egress": [{"toFQDNs": [{"matchName": "example.com"}]}]}`))
	})
}

func TestIsolationDropsTheTrafficOfThatWorkloadAlone(t *testing.T) {
	const crowded = `{"matchExpressions": [{"key": "nomad:wide", "operator": "Exists"},
		{"key": "nomad:spared", "operator": "DoesNotExist"}, {"key": "netreap:nomad.job_id", "operator": "NotIn", "values": ["batch"]}]}`
	isolated := [][]string{job("web", "nomad:wide=not a label value", "nomad:not a key=1"), job("batch/dispatch-1", "nomad:wide")}
	others := [][]string{
		job("db"), job("web"), job("batch", "nomad:wide"),
		job("web", "nomad:wide=not a label value", "nomad:spared=yes"), job("batch/dispatch-2", "nomad:wide", "nomad:spared=not a label value"),
	}
	node := capacity.Node{Counter: capacity.NewCounter(policy.Newest(), 0), Limit: 256, Workloads: append(isolated, others...)}
	node.Counter.Apply(set(record(t, "wide", fromRanges(crowded, 30, 10))))
	rules := capacity.Isolation{}.Next(node).Rules(policy.Newest())

	parsed, err := policy.Parse(rules.JSON())
	require.NoError(t, err)
	require.NoError(t, parsed.Rules.Check(agentOf(policy.OldestMinor)))
	open, err := policy.Parse([]byte(`{"endpointSelector": {}, "ingress": [{"fromEntities": ["all"]}], "egress": [{"toEntities": ["all"]}]}`))
	require.NoError(t, err)
	engine, err := explain.New(map[string]policy.Rules{"isolation": rules, "open": open.Rules})
	require.NoError(t, err)
	for i, labels := range node.Workloads {
		one, peer := explain.Peer{Labels: labels}, explain.Peer{Labels: job("peer")}
		for _, ends := range [][2]explain.Peer{{one, peer}, {peer, one}} {
			verdict, err := engine.Explain(ends[0], ends[1], 80, "tcp")
			require.NoError(t, err)
			require.Equal(t, i >= len(isolated), verdict.Allowed(), "%q", ends)
		}
	}
}
