// Package instances publishes the instances of services that run on this node, with their health.
package instances

import (
	"context"
	"log/slog"
	"sync"

	"github.com/cilium/hive/cell"
	"github.com/cilium/hive/job"
	"github.com/cilium/statedb"

	"github.com/netreap/netreap/cells/agent"
	"github.com/netreap/netreap/cells/endpoints"
	"github.com/netreap/netreap/cells/features"
	"github.com/netreap/netreap/cells/internal/loop"
	"github.com/netreap/netreap/cells/kvstore"
	"github.com/netreap/netreap/cells/nomad"
	"github.com/netreap/netreap/cells/role"
	"github.com/netreap/netreap/pkg/latest"
	nomadapi "github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/service"
	"github.com/netreap/netreap/pkg/service/local"
)

// Cell provides the *Instances.
var Cell = cell.Module(
	"instances",
	"Publishes the instances of services on this node",

	cell.Provide(newInstances),
	cell.Invoke(func(*Instances) {}),
)

type params struct {
	cell.In

	Features  features.Config
	Role      role.Role
	Agent     *agent.Agent
	Stores    *kvstore.Stores
	Nomad     *nomadapi.Client
	Node      *nomad.Node
	DB        *statedb.DB
	Endpoints statedb.Table[*endpoints.Endpoint]
	Log       *slog.Logger
	Jobs      job.Group
}

// Instances are those on this node.
type Instances struct {
	in params
	// allocations are all the node's, also those with no endpoint, as Nomad last listed them.
	allocations latest.Value[[]nomadapi.Allocation]
	// checks has the last results that could be read.
	checks    latest.Value[map[local.Checker]local.Results]
	checksMu  sync.Mutex
	published latest.Value[local.Instances]
}

func newInstances(in params) *Instances {
	n := &Instances{in: in}
	if !in.Features.Services || !in.Role.Node {
		return n
	}
	// An update in place can add a service, and with it a label.
	in.Node.FollowAll()
	in.Jobs.Add(
		loop.Job("allocations", in.Log, n.followAllocations),
		loop.Job("nomad-checks", in.Log, n.followNomadChecks),
		loop.Job("consul-checks", in.Log, n.followConsulChecks),
		loop.Job("publish", in.Log, func(ctx context.Context, health cell.Health) error {
			return in.Stores.Follow(ctx, func(ctx context.Context, stores kvstore.Connection) error { return n.publish(ctx, stores, health) })
		}),
	)
	return n
}

// Count says how many of those that were last published have each health.
func (n *Instances) Count() map[service.Health]int {
	counts := map[service.Health]int{service.Healthy: 0, service.Starting: 0, service.Failing: 0, service.Stopping: 0, service.Unusable: 0}
	published, _, _ := n.published.Get()
	for _, instances := range published {
		for _, i := range instances {
			counts[i.Health]++
		}
	}
	return counts
}
