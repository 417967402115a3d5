package sim_test

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/workload"
	"github.com/netreap/netreap/test/contract"
	"github.com/netreap/netreap/test/sim"
)

// tieredJob has the meta tier=db on its group, or else on its task.
func tieredJob(onGroup bool) workload.Job {
	meta := map[string]string{"tier": "db"}
	group := workload.Group{Name: "main", Tasks: []workload.Task{{Meta: meta}}}
	if onGroup {
		group = workload.Group{Name: "main", Meta: meta}
	}
	return workload.Job{ID: "tiered", Namespace: "default", TaskGroups: []workload.Group{group}}
}

func (s *site) awaitLabel(id, label string, want bool) {
	s.t.Helper()
	s.eventually(func(c *assert.CollectT) {
		labels := s.Agent.Labels(id)
		require.Contains(c, labels, "netreap:nomad.namespace=default")
		require.Equal(c, want, slices.Contains(labels, label), "%s", labels)
	})
}

func (s *site) readsOf(id string) (reads int) {
	for _, path := range s.Nomad.Requests() {
		if path == "/v1/allocation/"+id {
			reads++
		}
	}
	return reads
}

func TestContractOfAnAllocationsLife(t *testing.T) {
	t.Parallel()
	var simulated sim.Nomad
	server := httptest.NewServer(&simulated)
	t.Cleanup(server.Close)
	client, err := nomad.NewClientFor(&api.Config{Address: server.URL}, "")
	require.NoError(t, err)
	id := simulated.Place(tieredJob(false))
	contract.RunLife(t, contract.Life{
		Nomad: client, Allocation: id,
		MoveMeta:    func() { simulated.UpdateInPlace(id, tieredJob(true)) },
		FailTask:    func() { simulated.FailTask(id) },
		EndPoststop: func() { simulated.SetStatus(id, "failed") },
	})
}

func TestLabelsFollowAnUpdateInPlace(t *testing.T) {
	t.Parallel()
	s := newSite(t, 20)
	id := s.Nomad.Place(tieredJob(false))
	require.NoError(t, s.Agent.AddEndpoint(id))
	s.restartOperator("--role=node")
	s.awaitVerdicts(true, true)
	s.awaitLabel(id, "nomad:tier=db", false)
	s.awaitCurrent()
	writes := s.Agent.Writes()

	// A change that leaves the meta alone costs one read, and no write.
	s.eventually(func(c *assert.CollectT) { require.Equal(c, 2, s.readsOf(id)) })
	s.Nomad.UpdateInPlace(id, tieredJob(false))
	s.eventually(func(c *assert.CollectT) { require.Equal(c, 3, s.readsOf(id)) })
	s.Nomad.UpdateInPlace(id, tieredJob(true))
	s.awaitLabel(id, "nomad:tier=db", true)
	require.Equal(t, writes+1, s.Agent.Writes())
	require.Equal(t, 1, s.readsOf(s.web), "an allocation with no meta is read once")

	s.Nomad.Fail(http.StatusInternalServerError, "No cluster leader")
	s.Nomad.UpdateInPlace(id, tieredJob(false))
	s.awaitLog("Cannot follow an allocation")
	require.Contains(t, s.Agent.Labels(id), "nomad:tier=db")
	s.Nomad.Fail(0, "")
	s.awaitLabel(id, "nomad:tier=db", false)
}

func TestAnEndpointOutlivesItsPoststopTask(t *testing.T) {
	t.Parallel()
	s := newSite(t, 20)
	followed := s.Nomad.Place(tieredJob(true))
	require.NoError(t, s.Agent.AddEndpoint(followed))
	s.restartOperator("--gc-interval=10ms", "--gc-grace=10ms")
	s.awaitLabel(followed, "nomad:tier=db", true)
	for _, id := range []string{s.web, followed} {
		s.Nomad.FailTask(id)
		reads := s.readsOf(id)
		s.eventually(func(c *assert.CollectT) { require.True(c, s.Agent.Labels(id) == nil || s.readsOf(id) > reads+30) })
		require.NotNil(t, s.Agent.Labels(id), "its poststop task still runs")
		s.Nomad.SetStatus(id, "failed")
		s.eventually(func(c *assert.CollectT) { require.Nil(c, s.Agent.Labels(id)) })
	}
}

func TestInvariant8AFollowedAllocationIsNotAlsoPolled(t *testing.T) {
	t.Parallel()
	s := newSite(t, 20)
	followed := s.Nomad.Place(tieredJob(true))
	require.NoError(t, s.Agent.AddEndpoint(followed))
	s.restartOperator("--gc-interval=10ms")
	s.awaitLabel(followed, "nomad:tier=db", true)
	before, others := s.readsOf(followed), s.readsOf(s.web)
	s.eventually(func(c *assert.CollectT) { require.Greater(c, s.readsOf(s.web), others+50) })
	require.LessOrEqual(t, s.readsOf(followed), before+2, "one blocking query, and a search that was under way")
}

func TestAnUpgradeTakesReservedMetaOffEndpoints(t *testing.T) {
	t.Parallel()
	s := newSite(t, 15)
	id, err := s.Run("shop", map[string]string{"host": "shop.example.com"})
	require.NoError(t, err)
	client := agent.NewClient(s.Agent.Socket())
	all, err := client.Endpoints(t.Context())
	require.NoError(t, err)
	const label = "nomad:host=shop.example.com"
	require.NoError(t, client.SetLabels(t.Context(), all[len(all)-1],
		[]string{"netreap:nomad.job_id=shop", "netreap:nomad.namespace=default", "netreap:nomad.task_group_id=main", label}))
	s.awaitLabel(id, label, true)
	s.restartOperator()
	s.awaitLabel(id, label, false)
	s.awaitLog("reserved:host")
}
