package overview

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/explain"
	"github.com/netreap/netreap/pkg/policy"
)

func running(count int) (workloads []Workload) {
	for i := range count {
		w := NewWorkload([]string{fmt.Sprint("netreap:nomad.job_id=job-", i/2), fmt.Sprint("netreap:nomad.namespace=ns-", i%3/2), fmt.Sprint("nomad:version=", i%2)})
		w.Identity = uint64(300 + i)
		workloads = append(workloads, w)
	}
	return workloads
}

func rulesOf(t *testing.T, format string, args ...any) policy.Rules {
	t.Helper()
	parsed, err := policy.Parse(fmt.Appendf(nil, format, args...))
	require.NoError(t, err)
	return parsed.Rules
}

func TestChangesAreThoseOfComparingEveryPair(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 3))
	pick := func(choices ...string) string { return choices[r.IntN(len(choices))] }
	selector := func() string {
		// Agents read the last key as netreap:nomad.job_id.
		return "{matchLabels: {" + pick("", "nomad.namespace: ns-0", "nomad:version: '1'", "nomad.job_id: job-"+pick("0", "1", "9"), "netreap.nomad:job_id: job-2") + "}}"
	}
	random := func() policy.Rules {
		return rulesOf(t, "{endpointSelector: %s, %sEndpoints: [%s], toPorts: [{ports: [{port: %s}]}]}]}",
			selector(), pick("ingress: [{from", "ingressDeny: [{from", "egress: [{to"), selector(), pick("80", "81"))
	}
	workloads, peers, names := running(10), []explain.Peer{}, []string{}
	for _, w := range workloads {
		peers, names = append(peers, explain.Peer{Labels: w.Labels}), append(names, w.NameAmong(workloads))
	}
	for _, label := range []string{"reserved:world", "reserved:host", "reserved:remote-node"} {
		peers = append(peers, explain.Peer{Labels: []string{label}})
	}
	names = append(names, Outside, Host, RemoteNode)
	matrix := func(policies map[string]policy.Rules) *explain.Matrix {
		engine, err := explain.New(policies)
		require.NoError(t, err)
		m, err := engine.Matrix(t.Context(), peers)
		require.NoError(t, err)
		return m
	}
	for range 60 {
		kept := random()
		before, after := map[string]policy.Rules{"a": kept, "b": random()}, map[string]policy.Rules{"a": kept, "b": random(), "c": random()}
		old, next, want := matrix(before), matrix(after), []Change{}
		for from := range names {
			for to := range names {
				if was, is := old.At(from, to), next.At(from, to); !slices.Equal(was, is) {
					want = append(want, Change{names[from], names[to], is.Without(was), was.Without(is)})
				}
			}
		}
		got, err := Changes(t.Context(), before, after, workloads)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

func TestComparesManyWorkloadsOfFewKinds(t *testing.T) {
	const count = 5000
	c, err := Compare(t.Context(), nil, map[string]policy.Rules{"closed": rulesOf(t, "{endpointSelector: {}, ingress: [{}]}")}, running(count), NewLayout(Fleet{}))
	require.NoError(t, err)
	assert.Equal(t, (count+3)*count, c.Pairs)
	first, err := c.First(3)
	require.NoError(t, err)
	assert.Len(t, first, 3)
	_, err = c.First(c.Pairs)
	require.ErrorContains(t, err, "only 16024009 can be listed")
}
