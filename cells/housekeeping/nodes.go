package housekeeping

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/netreap/netreap/pkg/guard"
	"github.com/netreap/netreap/pkg/ipam"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/store"
)

// goneNodes finds the nodes that Nomad has purged and whose operator's lease
// has lapsed. Neither is enough alone: Nomad also purges down nodes that still
// run. A host with no registration was never Nomad's.
func (c cluster) goneNodes(ctx context.Context) (found sighting, err error) {
	members, err := c.members(ctx)
	if err != nil {
		return found, err
	}
	isOurs, err := c.inOwnRegion(ctx, members)
	if err != nil {
		return found, err
	}
	var witnesses []string
	for _, m := range members {
		if m.registered.Revision == 0 {
			continue
		}
		if found.total++; m.NomadID == "" {
			c.log.Warn("A node's registration cannot be read, so the node stays", "key", m.registered.Key)
			continue
		}
		if !isOurs(m) {
			continue
		}
		if !m.silent {
			witnesses = append(witnesses, m.NomadID)
			continue
		}
		switch err := c.nomad.CheckNode(ctx, m.NomadID); {
		case err == nil:
			witnesses = append(witnesses, m.NomadID)
		case errors.Is(err, nomad.ErrNotFound):
			found.dead = append(found.dead, corpse{
				Item:     guard.Item{Name: m.name, Version: m.registered.Revision},
				evidence: fmt.Sprintf("Nomad does not know node %s, and its operator's lease has lapsed", m.NomadID),
				remove:   func(ctx context.Context) error { return c.removeNode(ctx, m) },
			})
		default:
			return found, err
		}
	}
	if len(found.dead) > 0 {
		err = c.nomadRemembers(ctx, witnesses)
	}
	return found, err
}

var errForgetful = errors.New("a node is unknown or empty, but Nomad knows no allocation on the others either: it may have lost its state")

// mostWitnesses bounds how many living nodes nomadRemembers asks about, since each request is heavy.
const mostWitnesses = 20

// nomadRemembers returns nil if Nomad knows an allocation on one of the living
// nodes. Clients register again by themselves with a Nomad that came back empty,
// but their allocations do not.
func (c cluster) nomadRemembers(ctx context.Context, witnesses []string) error {
	for _, id := range witnesses[:min(len(witnesses), mostWitnesses)] {
		if count, err := c.nomad.CountAllocations(ctx, id); err != nil || count > 0 {
			return err
		}
	}
	return errForgetful
}

// removeNode writes only while the registration is unchanged and the node has no report.
func (c cluster) removeNode(ctx context.Context, m member) error {
	entry := c.term.Cluster.NodeEntries() + m.name
	if err := c.term.Commit(ctx, c.stillSilent(m), []store.Op{{Key: entry, Delete: true}}); err != nil {
		return err
	}
	if err := ipam.Quarantine(ctx, c.term, c.term, c.term.Cluster, m.name, time.Now()); err != nil {
		return err
	}
	// The registration goes last, so that a leader that stops half way leaves the rest to the next.
	return c.term.Commit(ctx, c.stillSilent(m), []store.Op{{Key: m.registered.Key, Delete: true}})
}
