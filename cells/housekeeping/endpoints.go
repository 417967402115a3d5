package housekeeping

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/cilium/hive/cell"
	"github.com/cilium/hive/job"

	"github.com/netreap/netreap/cells/internal/loop"
	"github.com/netreap/netreap/cells/kvstore"
	"github.com/netreap/netreap/cells/nomad"
	"github.com/netreap/netreap/cells/role"
	"github.com/netreap/netreap/cells/status"
	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/guard"
	nomadapi "github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/workload"
)

// endpoints finds this node's endpoints whose allocation is over.
type endpoints struct {
	cell.In

	Role    role.Role
	Sweeper *Sweeper
	Agent   *agent.Client
	Nomad   *nomadapi.Client
	Node    *nomad.Node
	Stores  *kvstore.Stores
	Report  *status.Report
	Log     *slog.Logger
	Jobs    job.Group
}

func registerEndpoints(e endpoints) {
	if !e.Role.Node {
		return
	}
	e.Jobs.Add(loop.Job("endpoints", e.Log, func(ctx context.Context, health cell.Health) error {
		return e.Stores.Follow(ctx, func(ctx context.Context, stores kvstore.Connection) error {
			// The first look waits: at the start, labelling needs Nomad and the agent more.
			if !pause.For(ctx, e.Sweeper.config.GCInterval) {
				return nil
			}
			return e.Sweeper.run(ctx, collector{
				kind: kindEndpoints, look: e.look, reportHold: e.Report.Hold,
				confirmations: guard.Confirmations{Store: stores.KV, Cluster: stores.Cluster},
			}, health)
		})
	}))
}

func (e endpoints) look(ctx context.Context) (found sighting, err error) {
	all, err := e.Agent.Endpoints(ctx)
	if err != nil {
		return found, err
	}
	unknown := false
	for _, endpoint := range all {
		if !workload.IsAllocationID(endpoint.ContainerID) || workload.Foreign(endpoint.Labels) {
			continue
		}
		found.total++
		if e.Node.Runs(endpoint.ContainerID) {
			continue
		}
		var evidence string
		switch allocation, err := e.Node.Read(ctx, endpoint.ContainerID); {
		case errors.Is(err, nomadapi.ErrNotFound):
			evidence, unknown = "Nomad does not know its allocation", true
		case nomadapi.IsHidden(err):
			e.Log.Warn("The Nomad token cannot read an allocation, whose endpoint stays; it needs read-job in every namespace", "allocation", endpoint.ContainerID)
			continue
		case err != nil:
			return found, err
		case allocation.Ended():
			evidence = "its allocation is " + allocation.ClientStatus + ", and no task runs"
		default:
			continue
		}
		found.dead = append(found.dead, corpse{
			Item:     guard.Item{Name: endpoint.ContainerID, Version: uint64(endpoint.ID)},
			evidence: fmt.Sprintf("endpoint %d at %v: %s", endpoint.ID, endpoint.Addresses, evidence),
			remove:   func(ctx context.Context) error { return e.Agent.DeleteEndpoint(ctx, endpoint) },
		})
	}
	if unknown {
		if err := e.nomadRemembers(ctx); err != nil {
			return found, fmt.Errorf("an allocation is unknown, but Nomad may have lost its state: %w", err)
		}
	}
	return found, nil
}

// nomadRemembers tells a Nomad that has collected an allocation from one that
// came back empty. Clients register again by themselves, so knowing the node
// proves nothing; knowing an allocation on it does.
func (e endpoints) nomadRemembers(ctx context.Context) error {
	if own := os.Getenv("NOMAD_ALLOC_ID"); own != "" {
		_, err := e.Node.Read(ctx, own)
		return err
	}
	id, known, _ := e.Node.ID.Get()
	if !known {
		return errors.New("this node's ID is not known yet")
	}
	count, err := e.Nomad.CountAllocations(ctx, id)
	if err == nil && count == 0 {
		return errors.New("it knows no allocation on this node")
	}
	return err
}
