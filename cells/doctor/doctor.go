package doctor

import (
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
	"slices"
	"time"

	"github.com/cilium/hive/cell"
	"github.com/cilium/hive/job"

	"github.com/netreap/netreap/cells/agent"
	"github.com/netreap/netreap/cells/features"
	"github.com/netreap/netreap/cells/health"
	"github.com/netreap/netreap/cells/kvstore"
	"github.com/netreap/netreap/cells/leader"
	"github.com/netreap/netreap/cells/nomad"
	"github.com/netreap/netreap/cells/policy"
	"github.com/netreap/netreap/cells/role"
	"github.com/netreap/netreap/cells/services"
	"github.com/netreap/netreap/cells/status"
	agentapi "github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/diagnose"
	"github.com/netreap/netreap/pkg/latest"
	nomadapi "github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/store/connect"
	"github.com/netreap/netreap/pkg/workload"
)

const (
	// glanceInterval is how often the doctor looks at the operator's health. A failure counts once it has lasted half as long.
	glanceInterval = 10 * time.Second
	roundTimeout   = 2 * time.Minute
)

type params struct {
	cell.In

	Config   Config
	Agents   agent.Config
	Stores   kvstore.Config
	Policies policy.Config
	Node     nomad.Config
	Role     role.Role
	Features features.Config
	Services *services.Services
	Agent    *agentapi.Client
	Local    *agent.Agent
	Nomad    *nomadapi.Client
	Board    *health.Board
	Election *leader.Election
	Report   *status.Report
	Log      *slog.Logger
	Jobs     job.Group
}

// Doctor makes the checks with the operator's settings. It needs no other cell to be running.
type Doctor struct {
	in     params
	target diagnose.Target
	found  latest.Value[[]diagnose.Finding]
}

func newDoctor(in params) (*Doctor, error) {
	overrides, overridesErr := in.Agents.Overrides()
	policies, policiesErr := connect.ParseOptions(in.Stores.PolicyStoreOpts)
	d := &Doctor{in: in, target: diagnose.Target{
		Campaigns:   in.Role.Cluster,
		KVStore:     overrides.KVStore,
		PolicyStore: store.Settings{Kind: in.Stores.PolicyStore, Options: policies},
		ClusterName: overrides.ClusterName,
		PolicyDir:   overrides.PolicyDir,
		Sources:     in.Policies.Sources,
		Nomad:       in.Nomad,
		NomadNodeID: in.Node.NomadNodeID,
		Variables:   in.Policies.NomadVariables,
		Services:    in.Features.Services,
		Records:     in.Features.Flows,
		JobPolicies: workload.Namespaces(in.Features.JobPolicies).On(),
		CNI:         nomadapi.CNIFolders{CNIPath: in.Config.CNIPath, CNIConfigDir: in.Config.CNIConfigDir},
	}}
	if in.Role.Node {
		d.target.Agent = in.Agent
	}
	if in.Config.DoctorInterval > 0 {
		in.Jobs.Add(job.OneShot("watch", d.watch))
	}
	return d, errors.Join(overridesErr, policiesErr)
}

// Examine makes every check.
func (d *Doctor) Examine(ctx context.Context) diagnose.Report {
	return d.run(ctx, diagnose.Scope{Node: true, Chain: true, Cluster: true})
}

// CompleteOnHost adds to the report of an operator in a container what only its host can check.
func (d *Doctor) CompleteOnHost(ctx context.Context, theirs diagnose.Report) diagnose.Report {
	return diagnose.CompleteOnHost(ctx, d.target, theirs)
}

// run makes the checks in scope. It makes none while another operator owns the node, since this one's settings are then not in force.
func (d *Doctor) run(ctx context.Context, scope diagnose.Scope) diagnose.Report {
	if err := d.in.Local.OtherOwner(); err != nil {
		return diagnose.Report{
			Findings: []diagnose.Finding{{Check: diagnose.SecondOperator, Subject: "this operator", Problem: err.Error(),
				Fix: "leave one running: this one takes over, with its own settings, as soon as the other ends"}},
			Skipped: []string{"everything else: ask the operator that owns the node, or use --local"},
		}
	}
	target := d.target
	target.Own, target.OwnServiceProblems = d.in.Report.Current(), d.in.Services.Problems()
	return diagnose.Run(ctx, target, scope)
}

// Findings returns what the operator found when it last checked itself.
func (d *Doctor) Findings() []diagnose.Finding {
	found, _, _ := d.found.Get()
	return found
}

// watch checks the operator at each interval, and whenever the set of its failing parts changes. To cost a healthy
// node little, it checks the connections only while a part fails, and the cluster only on the leader.
func (d *Doctor) watch(ctx context.Context, health cell.Health) error {
	interval := d.in.Config.DoctorInterval
	glance := min(glanceInterval, interval)
	var ailed []string
	var own, cluster []diagnose.Finding
	var checked time.Time
	for surveyed := time.Now(); pause.For(ctx, glance); {
		if ailing := d.ailing(glance / 2); !slices.Equal(ailing, ailed) || time.Since(checked) >= interval {
			own = d.round(ctx, diagnose.Scope{Node: true, Chain: len(ailing) > 0})
			ailed, checked = ailing, time.Now()
		}
		if _, leading := d.in.Election.Leading(); !leading {
			cluster = nil
		} else if time.Since(surveyed) >= interval {
			cluster, surveyed = d.round(ctx, diagnose.Scope{Cluster: true}), time.Now()
			debug.FreeOSMemory()
		}
		if ctx.Err() == nil {
			d.publish(slices.Concat(own, cluster))
			health.OK("Checked")
		}
	}
	return nil
}

// ailing names the parts of the operator that have been failing for that long.
func (d *Doctor) ailing(atLeast time.Duration) (names []string) {
	for _, part := range d.in.Board.Statuses() {
		if !part.OK && time.Since(part.Since) >= atLeast {
			names = append(names, part.Name)
		}
	}
	return names
}

func (d *Doctor) round(ctx context.Context, scope diagnose.Scope) []diagnose.Finding {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	// Faults have their own metric and log lines. As findings they would linger until the next round.
	scope.SkipFaults = true
	return d.run(ctx, scope).Findings
}

// publish logs a finding once when it comes, and once when it goes.
func (d *Doctor) publish(findings []diagnose.Finding) {
	among := func(list []diagnose.Finding, f diagnose.Finding) bool {
		return slices.ContainsFunc(list, func(other diagnose.Finding) bool { return other.Check == f.Check && other.Subject == f.Subject })
	}
	before := d.Findings()
	for _, f := range findings {
		if !among(before, f) {
			d.in.Log.Warn("Diagnosis", "check", string(f.Check), "subject", f.Subject, "problem", f.Problem, "fix", f.Fix)
		}
	}
	for _, f := range before {
		if !among(findings, f) {
			d.in.Log.Info("No longer found", "check", string(f.Check), "subject", f.Subject)
		}
	}
	d.found.Set(findings)
}
