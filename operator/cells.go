package main

import (
	"log/slog"
	"time"

	"github.com/cilium/hive"
	"github.com/cilium/hive/cell"
	"github.com/cilium/hive/job"
	"github.com/cilium/statedb"

	"github.com/netreap/netreap/cells/agent"
	"github.com/netreap/netreap/cells/api"
	"github.com/netreap/netreap/cells/changes"
	"github.com/netreap/netreap/cells/cni"
	"github.com/netreap/netreap/cells/doctor"
	"github.com/netreap/netreap/cells/endpoints"
	"github.com/netreap/netreap/cells/features"
	"github.com/netreap/netreap/cells/flows"
	"github.com/netreap/netreap/cells/health"
	"github.com/netreap/netreap/cells/housekeeping"
	"github.com/netreap/netreap/cells/instances"
	"github.com/netreap/netreap/cells/kvstore"
	"github.com/netreap/netreap/cells/leader"
	"github.com/netreap/netreap/cells/metrics"
	"github.com/netreap/netreap/cells/nomad"
	"github.com/netreap/netreap/cells/policy"
	"github.com/netreap/netreap/cells/registry"
	"github.com/netreap/netreap/cells/role"
	"github.com/netreap/netreap/cells/self"
	"github.com/netreap/netreap/cells/services"
	"github.com/netreap/netreap/cells/status"
	"github.com/netreap/netreap/cells/stranded"
	"github.com/netreap/netreap/cells/variables"
	"github.com/netreap/netreap/operator/settings"
)

// cells lists everything that the operator runs.
func cells() []cell.Cell {
	return []cell.Cell{
		// Hive's jobs, tables and health, --role, --services and --flows.
		job.Cell,
		statedb.Cell,
		health.Cell,
		role.Cell,
		features.Cell,

		// The local cilium-agent, whose settings the rest inherit.
		agent.Cell,
		// etcd or Consul.
		kvstore.Cell,
		// This node and its allocations.
		nomad.Cell,

		// Policies, from the stores to the agent.
		policy.Cell,
		// Labels, from Nomad to the agent.
		endpoints.Cell,
		// The same labels, for netreap-cni to give an endpoint when it creates one.
		cni.Cell,
		// Allocations that have lost their network, as when Docker restarts.
		stranded.Cell,
		// What this node enforces, published for `netreap policy status`.
		status.Cell,

		// This node's instances of services, from Nomad to the kvstore.
		instances.Cell,
		// DNS, and the services that this node's workloads use, from the kvstore to the agent.
		services.Cell,

		// The kinds of connection on this node, from Hubble to the kvstore.
		flows.Cell,

		// The election, the heartbeat and the cluster config.
		leader.Cell,
		// The leader's mirror of Nomad Variables.
		variables.Cell,
		// The leader's log of the writes to policies.
		changes.Cell,

		// Removal of dead nodes, ranges, identities, locks and endpoints.
		housekeeping.Cell,
		// The addresses of services, and the instances of nodes that are away.
		registry.Cell,

		// The operator's own state, which the metrics and the API serve.
		self.Cell,
		// The checks of `netreap doctor`, for the log and on request.
		doctor.Cell,
		// /healthz, /readyz and /metrics.
		metrics.Cell,
		// The page and the status API.
		api.Cell,
	}
}

// newHive builds the operator's hive. It avoids the constructor in Cilium's pkg/hive,
// which would read the agent's CILIUM_* variables as this program's settings.
func newHive(extra ...cell.Cell) *hive.Hive {
	options := hive.DefaultOptions()
	options.EnvPrefix = settings.EnvPrefix
	options.LogThreshold = time.Second // A start or stop hook that takes longer is logged.
	options.ModuleDecorators = cell.ModuleDecorators{health.ForModule}
	options.ModulePrivateProviders = cell.ModulePrivateProviders{
		func(registry job.Registry, health cell.Health, log *slog.Logger) job.Group {
			return registry.NewGroup(health, job.WithLogger(log))
		},
	}
	return hive.NewWithOptions(options, append(cells(), extra...)...)
}
