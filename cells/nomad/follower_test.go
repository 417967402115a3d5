package nomad

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cilium/hive/cell"
	"github.com/cilium/statedb"
	"github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/semaphore"

	"github.com/netreap/netreap/cells/role"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/workload"
	"github.com/netreap/netreap/test/sim"
)

func jobWith(meta string) workload.Job {
	return workload.Job{ID: "shop", Meta: map[string]string{"token": meta}, TaskGroups: []workload.Group{{Name: "main"}}}
}

func testNode(t *testing.T, handler http.Handler) *Node {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	client, err := nomad.NewClientFor(&api.Config{Address: server.URL}, "")
	require.NoError(t, err)
	db := statedb.New()
	table, err := newTable(db)
	require.NoError(t, err)
	health, _ := cell.NewSimpleHealth()
	return newNode(Config{NomadNodeID: sim.NodeID}, role.Role{}, client, db, table, slog.New(slog.DiscardHandler), health, nil)
}

func TestAllocationsBeyondTheLimitOnQueriesAreFollowedToo(t *testing.T) {
	const limit, allocations = 2, 6
	var simulated sim.Nomad
	var waiting atomic.Int64
	node := testNode(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("index") != "" {
			waiting.Add(1)
			defer waiting.Add(-1)
		}
		simulated.ServeHTTP(w, r)
	}))
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	f := follower{node: node, log: slog.New(slog.DiscardHandler), queries: semaphore.NewWeighted(limit), gap: time.Millisecond, poll: 10 * time.Millisecond}
	running.Go(func() { f.run(ctx) })
	eventually := func(check func(*assert.CollectT)) {
		t.Helper()
		require.EventuallyWithT(t, check, time.Minute, time.Millisecond)
	}

	ids := make([]string, allocations)
	for i := range ids {
		ids[i] = simulated.Place(jobWith("a"))
		_, err := node.Allocation(ctx, ids[i])
		require.NoError(t, err)
	}
	eventually(func(c *assert.CollectT) {
		require.Greater(c, len(simulated.Requests()), 5*allocations)
		require.EqualValues(c, limit, waiting.Load())
	})
	for _, id := range ids {
		simulated.UpdateInPlace(id, jobWith("b"))
		eventually(func(c *assert.CollectT) { require.Equal(c, 1, node.MetaChanges(id)) })
	}

	simulated.SetStatus(ids[0], "")
	eventually(func(c *assert.CollectT) { require.False(c, node.Runs(ids[0])) })
	_, known := node.Known(ids[0])
	require.True(t, known, "an allocation that Nomad has lost keeps its labels")

	node.Retain(func(string) bool { return false })
	eventually(func(c *assert.CollectT) { require.Zero(c, waiting.Load()) })
}

func TestADumpOfTheTableShowsNoMeta(t *testing.T) {
	var simulated sim.Nomad
	node := testNode(t, &simulated)
	id := simulated.Place(jobWith("s3cret"))
	_, err := node.Allocation(t.Context(), id)
	require.NoError(t, err)
	row, _ := node.row(id)
	asJSON, err := json.Marshal(row)
	require.NoError(t, err)
	for _, dump := range []string{string(asJSON), fmt.Sprint(row.TableRow())} {
		assert.Contains(t, dump, id)
		assert.NotContains(t, dump, "s3cret")
	}
}
