package nomad

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/cilium/hive/cell"
	"github.com/cilium/hive/job"
	"github.com/cilium/statedb"

	"github.com/netreap/netreap/cells/internal/loop"
	"github.com/netreap/netreap/cells/role"
	"github.com/netreap/netreap/pkg/latest"
	"github.com/netreap/netreap/pkg/nomad"
)

// Node is this node as Nomad knows it. An allocation enters its table when
// it is first asked for, so the node reads none but its own.
type Node struct {
	// ID and Region are set once Nomad has said them.
	ID, Region latest.Value[string]

	client    *nomad.Client
	health    cell.Health
	fixedID   bool
	followAll bool
	db        *statedb.DB
	table     statedb.RWTable[*Allocation]
}

func newNode(config Config, role role.Role, client *nomad.Client, db *statedb.DB, table statedb.RWTable[*Allocation], log *slog.Logger, health cell.Health, jobs job.Group) *Node {
	n := &Node{client: client, fixedID: config.NomadNodeID != "", health: health.NewScope("allocations"), db: db, table: table}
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
	if role.Node {
		jobs.Add(loop.Job("find-region", log, func(ctx context.Context, _ cell.Health) error {
			region, err := client.Region(ctx)
			if err == nil {
				n.Region.Set(region)
			}
			return err
		}))
	}
	return n
}

// FollowAll makes the node follow every allocation that Nomad can still update in place, since such an update can add a service.
// Call it before the operator starts.
func (n *Node) FollowAll() { n.followAll = true }

func (n *Node) row(id string) (*Allocation, bool) {
	row, _, found := n.table.Get(n.db.ReadTxn(), byID.Query(id))
	return row, found
}

// Known returns an allocation that was read before.
func (n *Node) Known(id string) (nomad.Allocation, bool) {
	row, found := n.row(id)
	if !found {
		return nomad.Allocation{}, false
	}
	return row.full, true
}

// MetaChanges counts the changes of an allocation's meta since it was first read.
func (n *Node) MetaChanges(id string) int {
	if row, found := n.row(id); found {
		return row.MetaChanges
	}
	return 0
}

// Runs says whether an allocation is known to run, with no need to ask Nomad.
func (n *Node) Runs(id string) bool {
	row, found := n.row(id)
	return found && row.Followed && row.Error == ""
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
	txn := n.db.WriteTxn(n.table)
	defer txn.Commit()
	if row, _, found := n.table.Get(txn, byID.Query(id)); found {
		// Another caller was quicker, and its row may have been updated since.
		return row.full, nil
	}
	_, _, err = n.table.Insert(txn, newRow(allocation, n.followAll))
	return allocation, err
}

// Read asks Nomad for an allocation, even if the table has it.
func (n *Node) Read(ctx context.Context, id string) (nomad.Allocation, error) {
	allocation, err := n.client.Allocation(ctx, id)
	n.reportHealth(err)
	if err != nil {
		return allocation, err
	}
	return allocation, n.modify(id, func(row *Allocation) *Allocation {
		if row.Followed {
			// Its follower may have stored a newer answer than this one.
			return row
		}
		return row.updated(allocation, n.followAll)
	})
}

func (n *Node) reportHealth(err error) {
	if err == nil || errors.Is(err, nomad.ErrNotFound) {
		n.health.OK("Nomad answers")
	} else {
		n.health.Degraded("Cannot read an allocation", err)
	}
}

// modify replaces an allocation's row, if it has one and change returns another.
func (n *Node) modify(id string, change func(*Allocation) *Allocation) (err error) {
	txn := n.db.WriteTxn(n.table)
	defer txn.Commit()
	if old, _, found := n.table.Get(txn, byID.Query(id)); found {
		if row := change(old); row != old {
			_, _, err = n.table.Insert(txn, row)
		}
	}
	return err
}

// Retain forgets the allocations for which keep is false.
func (n *Node) Retain(keep func(id string) bool) {
	txn := n.db.WriteTxn(n.table)
	defer txn.Commit()
	for row := range n.table.All(txn) {
		if !keep(row.ID) {
			// Delete fails only for a table that the transaction does not hold.
			_, _, _ = n.table.Delete(txn, row)
		}
	}
}
