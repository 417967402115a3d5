package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/cilium/hive/cell"
	"github.com/cilium/hive/job"

	"github.com/netreap/netreap/cells/features"
	"github.com/netreap/netreap/cells/internal/loop"
	"github.com/netreap/netreap/cells/role"
	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/latest"
	"github.com/netreap/netreap/pkg/nodelock"
	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/workload"
)

// The pauses between looks at a running agent's socket, and between questions to an absent agent.
const (
	socketInterval  = 100 * time.Millisecond
	startupInterval = 100 * time.Millisecond
	// An agent that took its rules by REST comes back with none, and traffic is open until it is found.
	rulelessInterval = 10 * time.Millisecond
	// longestHurry is how long such an agent is asked that often.
	longestHurry = 2 * time.Minute
)

// Run is one run of the agent, with the flags' overrides applied.
type Run struct {
	agent.Settings
	ID agent.Run
	// ReadsDirectory says that the agent reads PolicyDir, which is set even if it does not.
	ReadsDirectory bool
	Filter         *workload.Filter
	JobPolicies    workload.Namespaces
}

// Agent holds the newest Run, but only while this operator owns the node.
// With --role cluster there is no agent, and it holds one Run that is made of the flags.
type Agent struct {
	latest.Value[Run]

	client    *agent.Client
	overrides agent.Overrides
	filter    *workload.Filter
	features  features.Config
	log       *slog.Logger

	lock       *nodelock.Lock
	owned      latest.Value[struct{}]
	otherOwner latest.Value[error]
}

type params struct {
	cell.In

	Config    Config
	Features  features.Config `optional:"true"`
	Role      role.Role
	Client    *agent.Client
	CNISocket CNISocket `optional:"true"`
	Lifecycle cell.Lifecycle
	Log       *slog.Logger
	Jobs      job.Group
}

func newAgent(in params) (*Agent, error) {
	a := &Agent{client: in.Client, features: in.Features, log: in.Log, lock: nodelock.New(in.Client.Socket(), string(in.CNISocket))}
	var err error
	if a.overrides, err = in.Config.Overrides(); err != nil {
		return nil, err
	}
	if a.overrides.HasFilter() {
		if a.filter, err = workload.NewFilter(a.overrides.Labels, a.overrides.LabelPrefixFile); err != nil {
			return nil, fmt.Errorf("%w: %w", store.ErrSettings, err)
		}
	}
	if in.Role.Node {
		// Hooks stop in reverse order, so the lock outlasts the jobs of every cell that uses this one.
		in.Lifecycle.Append(cell.Hook{OnStop: func(cell.HookContext) error { a.lock.Release(); return nil }})
		in.Jobs.Add(loop.Job("follow", in.Log, a.follow))
		return a, nil
	}
	if a.overrides.KVStore.Kind == "" {
		return nil, fmt.Errorf("%w: --role cluster has no agent to ask: set --kvstore and --kvstore-opts", store.ErrSettings)
	}
	host, err := os.Hostname()
	if err != nil {
		return nil, fmt.Errorf("reading the host name, which names this operator in the election: %w", err)
	}
	a.Set(a.override(agent.Settings{NodeName: host}))
	return a, nil
}

// Live says whether run is the one that now owns the socket.
func (a *Agent) Live(run agent.Run) bool {
	now, err := a.client.Run()
	return err == nil && now == run
}

// follow publishes each run of the agent. It polls at a fixed pace, since a back-off would leave a restarted agent without rules for longer.
func (a *Agent) follow(ctx context.Context, health cell.Health) error {
	var hurryUntil time.Time
	for {
		run, err := a.ask(ctx)
		if err != nil {
			if ctx.Err() != nil {
				return nil
			}
			waiting := "Waiting for the agent"
			if errors.Is(err, nodelock.ErrTaken) {
				waiting, hurryUntil = "Waiting, and changing nothing", time.Time{}
			}
			health.Degraded(waiting, err)
			a.log.Warn(waiting, "error", err)
			if time.Now().Before(hurryUntil) {
				pause.For(ctx, rulelessInterval)
			} else {
				pause.For(ctx, startupInterval)
			}
			continue
		}
		if err := supported(run.Settings); err != nil {
			return err
		}
		if run.Features.Minor > agent.NewestMinor {
			a.log.Warn("The agent is newer than this release knows, and is treated as the newest known", "version", run.Version)
			run.Features.Minor = agent.NewestMinor
		}
		a.log.Info("Found the agent", "version", run.Version, "node", run.NodeName, "cluster", run.ClusterName, "kvstore", run.KVStore.Kind)
		health.OK("Cilium " + run.Version)
		a.Set(run)
		for a.Live(run.ID) {
			if !pause.For(ctx, socketInterval) {
				return nil
			}
		}
		a.log.Info("The agent has stopped or restarted")
		if !run.ReadsDirectory {
			hurryUntil = time.Now().Add(longestHurry)
		}
	}
}

func (a *Agent) ask(ctx context.Context) (Run, error) {
	// The run is read before the lock is checked: a directory that is replaced later ends that run.
	id, absent := a.client.Run()
	unowned := a.claim(ctx)
	if err := cmp.Or(a.OtherOwner(), absent, unowned); err != nil {
		return Run{}, err
	}
	settings, err := a.client.Settings(ctx)
	if err != nil {
		return Run{}, err
	}
	run := a.override(settings)
	run.ID = id
	if run.Filter == nil {
		if run.Filter, err = workload.NewFilter(settings.Labels, settings.LabelPrefixFile); err != nil {
			a.log.Warn("Cannot inherit the agent's label filter. The agent still applies it", "error", err)
		}
	}
	return run, nil
}

func (a *Agent) override(s agent.Settings) Run {
	s.Features.NoServices, s.Features.NamesPolicies = !a.features.Services, a.features.Flows
	return Run{Settings: a.overrides.Over(s), ReadsDirectory: s.PolicyDir != "", Filter: a.filter, JobPolicies: workload.Namespaces(a.features.JobPolicies)}
}

func supported(s agent.Settings) error {
	switch {
	case s.Features.Minor < agent.OldestMinor:
		return fmt.Errorf("%w: the agent is Cilium %s; upgrade it to 1.%d or later", store.ErrSettings, s.Version, agent.OldestMinor)
	case s.KVStore.Kind == "":
		return fmt.Errorf("%w: the agent has no kvstore: start it with --kvstore and --kvstore-opt", store.ErrSettings)
	}
	return nil
}
