package stranded

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/workload"
)

// node is a watch on a clock of its own, with what Nomad would answer. TestDockerHost does the same on a real one.
type node struct {
	*watch
	sight
	allocations map[string]nomad.Allocation
	away        error
	replaced    []string
}

func newNode() *node {
	n := &node{sight: sight{at: time.Unix(1e9, 0), links: map[string]bool{}, endpoints: map[string]string{}}, allocations: map[string]nomad.Allocation{}}
	n.watch = &watch{nomad: n, nodeID: "here", ranges: []netip.Prefix{netip.MustParsePrefix("10.1.0.0/24")}, replace: true, log: slog.New(slog.DiscardHandler)}
	n.hasLink = func(name string) bool { return n.links[name] }
	return n
}

func (n *node) place(id, address, status string) {
	n.allocations[id] = nomad.Allocation{ID: id, NodeID: "here", DesiredStatus: "run", ClientStatus: status, NetworkStatus: nomad.NetworkStatus{Address: address}}
	n.edit(id, func(a *nomad.Allocation) {
		a.Job.TaskGroups = []workload.Group{{Networks: []workload.Network{{Mode: "cni/cilium"}}}}
	})
}

func (n *node) edit(id string, change func(*nomad.Allocation)) {
	a := n.allocations[id]
	change(&a)
	n.allocations[id] = a
}

func (n *node) NodeAllocations(context.Context, string) ([]nomad.Allocation, error) {
	if n.away != nil {
		return nil, n.away
	}
	return slices.Collect(maps.Values(n.allocations)), nil
}

func (n *node) Allocation(_ context.Context, id string) (nomad.Allocation, error) {
	return n.allocations[id], n.away
}

func (n *node) Stop(_ context.Context, a nomad.Allocation) error {
	if !a.Ended() {
		a.DesiredStatus = "stop"
	}
	n.allocations[a.ID], n.replaced = a, append(n.replaced, a.ID)
	return nil
}

func (n *node) pass(t *testing.T, d time.Duration) {
	t.Helper()
	for end := n.at.Add(d); n.at.Before(end); n.at = n.at.Add(lookInterval) {
		require.ErrorIs(t, n.look(t.Context(), n.sight), n.away)
	}
}

func TestOnlyARunningAllocationWithNoLinkIsReplaced(t *testing.T) {
	n := newNode()
	n.place("stranded", "10.1.0.1", "running")
	n.place("healthy", "10.1.0.2", "running")
	n.place("renamed", "10.1.0.3", "running")
	n.place("other-cni", "172.26.64.2", "running")
	n.place("bridge", "10.1.0.5", "running")
	n.edit("bridge", func(a *nomad.Allocation) { a.Job.TaskGroups[0].Networks[0].Mode = "bridge" })
	n.place("host", "", "running")
	n.edit("host", func(a *nomad.Allocation) { a.Job.TaskGroups = nil })
	n.place("ended", "10.1.0.4", "complete")
	n.links[agent.LinkOf("healthy")], n.links["other"], n.endpoints["renamed"], n.endpoints["ended"] = true, true, "other", "gone"

	n.pass(t, reportAfter)
	assert.Empty(t, n.faults())
	n.pass(t, askEvery)
	require.Len(t, n.faults(), 1)
	assert.Contains(t, n.faults()[0].Subject, "stranded")
	assert.Empty(t, n.replaced)
	n.pass(t, time.Hour)
	assert.Equal(t, []string{"stranded"}, n.replaced)
	assert.Empty(t, n.faults())
}

func TestNomadGetsTimeWhileItMendsOthers(t *testing.T) {
	n, queue := newNode(), []string{"a", "b", "c", "d", "e"}
	for _, id := range queue {
		n.place(id, "10.1.0.1", "running")
	}
	for _, id := range queue {
		n.pass(t, replaceAfter*2/3)
		n.links[agent.LinkOf(id)] = true
	}
	n.pass(t, time.Hour)
	assert.Empty(t, n.replaced)
	assert.Empty(t, n.faults())
}

func TestAnAllocationThatLosesItsLinkLater(t *testing.T) {
	for _, replace := range []bool{true, false} {
		n := newNode()
		n.replace = replace
		n.pass(t, time.Minute)
		n.place("late", "10.1.0.1", "running")
		n.links["link"], n.endpoints["late"] = true, "link"
		n.pass(t, time.Minute)

		clear(n.links)
		clear(n.endpoints)
		n.away = errors.New("Nomad is away")
		for end := n.at.Add(time.Hour); n.at.Before(end); n.at = n.at.Add(lookInterval) {
			_ = n.look(t.Context(), n.sight)
		}
		require.Empty(t, n.replaced)
		n.away, n.followed["late"].err = nil, nil
		n.pass(t, time.Minute)
		assert.Equal(t, replace, len(n.replaced) == 1)
		assert.Equal(t, !replace, len(n.faults()) == 1)
	}
}

func TestASystemAllocationIsPlacedAgainOnlyIfARestartFailedIt(t *testing.T) {
	n := newNode()
	driverFailure := []nomad.TaskEvent{{Type: "Driver Failure"}}
	for id, task := range map[string]nomad.TaskState{
		"network":       {State: "dead", StartedAt: n.at, Events: driverFailure},
		"never-started": {State: "dead", Events: driverFailure},
		"crashed":       {State: "dead", StartedAt: n.at, Events: []nomad.TaskEvent{{Type: "Terminated"}}},
	} {
		n.place(id, "10.1.0.1", "failed")
		n.edit(id, func(a *nomad.Allocation) {
			a.Job.Type, a.TaskStates = "system", map[string]nomad.TaskState{"t": task}
		})
		n.endpoints[id] = "gone"
	}
	n.pass(t, time.Hour)
	assert.Equal(t, []string{"network"}, n.replaced)
}

func TestASystemJobIsEvaluatedOnceMoreAfterItsStop(t *testing.T) {
	n := newNode()
	n.place("system", "", "unknown")
	n.pass(t, time.Hour)
	n.edit("system", func(a *nomad.Allocation) { a.Job.Type, a.ClientStatus = "system", "running" })
	n.pass(t, time.Hour)
	assert.Equal(t, []string{"system", "system"}, n.replaced)
}
