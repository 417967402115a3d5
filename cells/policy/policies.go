package policy

import (
	"context"
	"errors"
	"log/slog"

	"github.com/cilium/hive/cell"
	"github.com/cilium/hive/job"
	"github.com/cilium/statedb"

	"github.com/netreap/netreap/cells/agent"
	"github.com/netreap/netreap/cells/internal/loop"
	"github.com/netreap/netreap/cells/kvstore"
	nomadcell "github.com/netreap/netreap/cells/nomad"
	"github.com/netreap/netreap/cells/role"
	"github.com/netreap/netreap/cells/status"
	agentapi "github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/guard"
	"github.com/netreap/netreap/pkg/latest"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/jobpolicy"
	"github.com/netreap/netreap/pkg/policy/removal"
	"github.com/netreap/netreap/pkg/policy/resolve"
	"github.com/netreap/netreap/pkg/policy/sink"
)

// KindKeptRules is the kind of hold on the rules that a change drops, where the node refuses another part of it.
const KindKeptRules = "rules"

// Policies is the node's policy pipeline.
type Policies struct {
	Config Config
	Agent  *agent.Agent
	Client *agentapi.Client
	Stores *kvstore.Stores
	Nomad  *nomad.Client
	Node   *nomadcell.Node
	Report *status.Report
	Log    *slog.Logger

	tables tables
	// opened is set once the tables hold the node's policies.
	opened   latest.Value[bool]
	ready    latest.Value[readiness]
	faults   faults
	lag      lag
	steps    steps
	headroom headroom
	// maps guards the workloads' policy maps, and checks opens the ports of their health checks. Both belong to the newest run of the agent.
	maps      latest.Value[*mapGuard]
	checks    latest.Value[*checkOpener]
	workloads workloads
	// own adds the rules that depend on the tenants, for the newest run of the agent.
	own     latest.Value[*ownRules]
	tenants tenants
	// mode is the agent's enforcement mode at the last read-back.
	mode latest.Value[agentapi.Mode]

	// These outlive a run of the agent, so that its restart forgets nothing. Only one goroutine at a time uses each.
	guard, keptRules *guard.Guard
	witness          *removal.Witness
	memory           resolve.Memory
	lastSink         sink.Sink
}

// readiness is whether the node may give labels.
type readiness struct {
	// run is the run of the agent that has confirmed a full set, and lost says that the agent has lost rules.
	run  agentapi.Run
	lost bool
}

type params struct {
	cell.In

	Config Config
	Role   role.Role
	Agent  *agent.Agent
	Client *agentapi.Client
	Stores *kvstore.Stores
	Nomad  *nomad.Client
	Node   *nomadcell.Node
	Report *status.Report
	Log    *slog.Logger
	Jobs   job.Group
	DB     *statedb.DB
}

func newPolicies(in params) (*Policies, error) {
	tables, err := newTables(in.DB)
	if err != nil {
		return nil, err
	}
	p := &Policies{
		Config: in.Config, Agent: in.Agent, Client: in.Client, Stores: in.Stores, Nomad: in.Nomad, Node: in.Node, Report: in.Report, Log: in.Log,
		tables: tables, guard: removal.NewGuard(), keptRules: &guard.Guard{Kind: KindKeptRules},
	}
	if in.Config.AllowChecks {
		in.Node.FollowAll()
	}
	if in.Role.Node {
		in.Jobs.Add(loop.Job("deliver", in.Log, func(ctx context.Context, health cell.Health) error {
			return in.Agent.Follow(ctx, func(ctx context.Context, run agent.Run) error { return p.serve(ctx, run, health) })
		}))
	}
	return p, in.Config.validate()
}

// serve waits for the connection to the stores that this run of the agent uses, and then runs the pipeline.
func (p *Policies) serve(ctx context.Context, run agent.Run, health cell.Health) error {
	p.Report.Update(withdrawDigests)
	for {
		stores, changed, err := p.Stores.Await(ctx)
		if err != nil {
			return err
		}
		if stores.Serves(run) {
			return p.run(ctx, run, stores, health)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}
}

// Ready says whether the running agent has confirmed a full set of policies, and still has it.
// Until then the node gives no labels, which would end an endpoint's default-deny and leave it open.
func (p *Policies) Ready() bool {
	ready, _, _ := p.ready.Get()
	return !ready.lost && p.Agent.Live(ready.run)
}

// AwaitReady waits until Ready.
func (p *Policies) AwaitReady(ctx context.Context) error {
	for {
		_, _, changed := p.ready.Get()
		if p.Ready() {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return errors.New("the agent has not confirmed a full set of policies yet, so the node gives no labels")
		}
	}
}

// InForce lists the version of each policy that the node delivers.
func (p *Policies) InForce(ctx context.Context) ([]policy.Record, error) {
	if _, _, err := p.opened.Await(ctx); err != nil {
		return nil, errors.New("the policies are not loaded yet")
	}
	records := p.tables.records()
	if own, set, _ := p.own.Get(); set {
		for _, record := range own.records() {
			if one, isJobs := jobpolicy.FromRecord(record); isJobs {
				records = append(records, policy.Record{ID: one.Name(), Source: jobpolicy.Source, Rules: one.Rules})
			}
		}
	}
	return records, nil
}

// Changed is closed when the agent is next given other policies.
func (p *Policies) Changed() <-chan struct{} {
	_, changed := p.tables.enforced.AllWatch(p.tables.db.ReadTxn())
	return changed
}
