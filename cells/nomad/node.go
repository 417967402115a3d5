package nomad

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync"

	"github.com/cilium/hive/cell"
	"github.com/cilium/hive/job"

	"github.com/netreap/netreap/cells/internal/loop"
	"github.com/netreap/netreap/cells/role"
	"github.com/netreap/netreap/pkg/latest"
	"github.com/netreap/netreap/pkg/nomad"
)

// Node is this node as Nomad knows it.
//
// An allocation embeds the version of the job that it runs, and a change of
// meta replaces the allocation. So one read is enough for its labels, and the
// node needs no stream of events.
type Node struct {
	// ID is set once Nomad has said it.
	ID latest.Value[string]

	client  *nomad.Client
	health  cell.Health
	fixedID bool

	mu          sync.Mutex
	allocations map[string]nomad.Allocation
}

func newNode(config Config, role role.Role, client *nomad.Client, log *slog.Logger, health cell.Health, jobs job.Group) *Node {
	n := &Node{client: client, fixedID: config.NomadNodeID != "", health: health.NewScope("allocations"), allocations: map[string]nomad.Allocation{}}
	switch {
	case config.NomadNodeID != "":
		n.ID.Set(config.NomadNodeID)
	case role.Node:
		jobs.Add(loop.Job("find-node", log, func(ctx context.Context, _ cell.Health) error {
			id, err := client.LocalNode(ctx)
			if err == nil {
				n.ID.Set(id)
			}
			return err
		}))
	}
	return n
}

// Known returns an allocation that was read before.
func (n *Node) Known(id string) (nomad.Allocation, bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	allocation, ok := n.allocations[id]
	return allocation, ok
}

// Allocation returns one of this node's allocations, from Nomad the first time.
func (n *Node) Allocation(ctx context.Context, id string) (nomad.Allocation, error) {
	if allocation, ok := n.Known(id); ok {
		return allocation, nil
	}
	allocation, err := n.Read(ctx, id)
	if err != nil {
		return allocation, err
	}
	nodeID, _, err := n.ID.Await(ctx)
	if err != nil {
		return allocation, fmt.Errorf("this node's ID in Nomad is not known yet: %w", err)
	}
	if allocation.NodeID != nodeID && !n.fixedID {
		// A client that loses its data directory registers under a new ID.
		if now, err := n.client.LocalNode(ctx); err == nil && now != nodeID {
			nodeID = now
			n.ID.Set(now)
		}
	}
	if allocation.NodeID != nodeID {
		return allocation, fmt.Errorf("allocation %s belongs to node %s, and this is node %s", id, allocation.NodeID, nodeID)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.allocations[id] = allocation
	return allocation, nil
}

// Read asks Nomad, whatever is known.
func (n *Node) Read(ctx context.Context, id string) (nomad.Allocation, error) {
	allocation, err := n.client.Allocation(ctx, id)
	if err == nil || errors.Is(err, nomad.ErrNotFound) {
		n.health.OK("Nomad answers")
	} else {
		n.health.Degraded("Cannot read an allocation", err)
	}
	return allocation, err
}

// Retain forgets the allocations for which keep is false.
func (n *Node) Retain(keep func(id string) bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	maps.DeleteFunc(n.allocations, func(id string, _ nomad.Allocation) bool { return !keep(id) })
}
