// Package stranded finds the allocations that run on with no network, as after
// a restart of Docker, reports them, and has Nomad replace them.
package stranded

import (
	"context"
	"log/slog"
	"net"
	"time"

	"github.com/cilium/hive/cell"
	"github.com/cilium/hive/job"
	"github.com/cilium/statedb"
	"github.com/spf13/pflag"

	"github.com/netreap/netreap/cells/agent"
	"github.com/netreap/netreap/cells/endpoints"
	"github.com/netreap/netreap/cells/internal/loop"
	"github.com/netreap/netreap/cells/nomad"
	"github.com/netreap/netreap/cells/role"
	"github.com/netreap/netreap/cells/status"
	agentapi "github.com/netreap/netreap/pkg/agent"
	nomadapi "github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/pause"
)

// Cell adds the watch.
var Cell = cell.Module(
	"stranded",
	"Replaces allocations that have lost their network",

	cell.Config(Config{}),
	cell.Provide(operatorsDuty),
	cell.Invoke(register),
)

// Config says what becomes of such an allocation.
type Config struct {
	KeepStranded bool
}

// Flags implements cell.Flagger.
func (c Config) Flags(flags *pflag.FlagSet) {
	flags.Bool("keep-stranded", c.KeepStranded, "only report an allocation that has lost its network, and do not have Nomad replace it")
}

const lookInterval = 3 * time.Second

type params struct {
	cell.In

	Config    Config
	Role      role.Role
	Agent     *agent.Agent
	Nomad     *nomadapi.Client
	Node      *nomad.Node
	DB        *statedb.DB
	Endpoints statedb.Table[*endpoints.Endpoint]
	Report    *status.Report
	Log       *slog.Logger
	Jobs      job.Group
}

func register(in params) {
	if in.Role.Node {
		in.Jobs.Add(loop.Job("watch", in.Log, func(ctx context.Context, health cell.Health) error {
			return in.Agent.Follow(ctx, func(ctx context.Context, run agent.Run) error { return in.watch(ctx, run, health) })
		}))
	}
}

// watch starts afresh with each run of the agent. No network can be set up while the agent is away, so that time must not count against an allocation.
func (in params) watch(ctx context.Context, run agent.Run, health cell.Health) error {
	nodeID, _, err := in.Node.ID.Await(ctx)
	if err != nil {
		return err
	}
	w := &watch{nomad: in.Nomad, nodeID: nodeID, ranges: run.Network.Ranges, replace: !in.Config.KeepStranded, log: in.Log}
	w.hasLink = func(name string) bool { _, err := net.InterfaceByName(name); return err == nil }
	for pause.For(ctx, lookInterval) {
		if !in.Agent.Live(run.ID) {
			continue
		}
		seen := sight{at: time.Now(), links: map[string]bool{}, endpoints: map[string]string{}}
		links, err := net.Interfaces()
		for _, link := range links {
			seen.links[link.Name] = true
		}
		if err != nil || !seen.links[agentapi.HostLink] {
			health.OK("Not in the agent's network namespace")
			continue
		}
		for row := range in.Endpoints.All(in.DB.ReadTxn()) {
			seen.endpoints[row.ContainerID] = row.Link
		}
		if err := w.look(ctx, seen); err != nil {
			health.Degraded("Cannot tell whether every allocation has its network", err)
		} else {
			health.OK("Looked")
		}
		in.Report.SetFaults("networks", w.faults()...)
	}
	return nil
}
