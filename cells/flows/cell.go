// Package flows records the kinds of connection that this node's workloads make and take.
//
//	Hubble, open sockets ─▶ recorder ─▶ the node's key in the kvstore
package flows

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cilium/hive/cell"
	"github.com/cilium/hive/job"
	"github.com/cilium/statedb"
	"github.com/spf13/pflag"

	"github.com/netreap/netreap/cells/agent"
	"github.com/netreap/netreap/cells/endpoints"
	"github.com/netreap/netreap/cells/features"
	"github.com/netreap/netreap/cells/internal/loop"
	"github.com/netreap/netreap/cells/kvstore"
	"github.com/netreap/netreap/cells/policy"
	"github.com/netreap/netreap/cells/role"
	"github.com/netreap/netreap/cells/services"
	"github.com/netreap/netreap/cells/status"
	agentapi "github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/flow/record"
	"github.com/netreap/netreap/pkg/latest"
	"github.com/netreap/netreap/pkg/report"
)

// Cell provides the *Flows, and adds the leader's duty.
var Cell = cell.Module(
	"flows",
	"Records what talks to what",
	cell.Config(Config{HostProc: "/proc"}),
	cell.Provide(newFlows, newDuty),
	cell.Invoke(func(*Flows) {}),
)

// Config says where open connections are found.
type Config struct {
	HostProc string
}

// Flags implements cell.Flagger.
func (c Config) Flags(flags *pflag.FlagSet) {
	flags.String("host-proc", c.HostProc, "with --flows, the node's /proc as this process sees it, which has the connections that are open and idle")
}

type params struct {
	cell.In

	Config    Config
	DNS       services.Config
	Features  features.Config
	Role      role.Role
	Agent     *agent.Agent
	Client    *agentapi.Client
	Stores    *kvstore.Stores
	Services  *services.Services
	Policies  *policy.Policies
	Report    *status.Report
	DB        *statedb.DB
	Endpoints statedb.Table[*endpoints.Endpoint]
	Log       *slog.Logger
	Jobs      job.Group
}

// Flows is this node's recording.
type Flows struct {
	in    params
	names record.Names
	// began is when this process first heard from Hubble, and listening is set while it does.
	began     latest.Value[time.Time]
	listening latest.Value[struct{}]

	mu sync.Mutex
	// recorder is nil unless this is a node with --flows.
	recorder *record.Recorder
	pace     record.Pace
	// loaded says that the recorder has what an earlier operator stored.
	loaded bool
	// heard is when the stream from Hubble ended. It is zero while a stream is open, and before the first.
	heard    time.Time
	problems [parts]problem

	events, lost, writes atomic.Uint64
	size                 atomic.Int64
}

func newFlows(in params) *Flows {
	f := &Flows{in: in}
	if !in.Features.Flows || !in.Role.Node {
		return f
	}
	f.recorder = record.New()
	f.problems[fromHubble] = problem{"it has yet to hear from Hubble", "wait for the agent"}
	f.report()
	in.Services.NoteNames(f.names.Note)
	in.Jobs.Add(
		loop.Job("hubble", in.Log, func(ctx context.Context, health cell.Health) error {
			return in.Agent.Follow(ctx, func(ctx context.Context, _ agent.Run) error { return f.listen(ctx, health) })
		}),
		loop.Job("sockets", in.Log, func(ctx context.Context, health cell.Health) error {
			return f.listening.Follow(ctx, func(ctx context.Context, _ struct{}) error { return f.followSockets(ctx, health) })
		}),
		loop.Job("store", in.Log, func(life context.Context, health cell.Health) error {
			return in.Stores.Follow(life, func(ctx context.Context, stores kvstore.Connection) error {
				return f.keepStored(life, ctx, stores, health)
			})
		}),
		job.OneShot("clock", f.keepTime),
	)
	return f
}

// with runs work while nothing else uses the recorder.
func (f *Flows) with(work func(*record.Recorder)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	work(f.recorder)
}

// keepTime tells the recorder of the time, of the workloads that run, and of each change of policy.
func (f *Flows) keepTime(ctx context.Context, _ cell.Health) error {
	second, minute := time.NewTicker(time.Second), time.NewTicker(time.Minute)
	defer second.Stop()
	defer minute.Stop()
	policies, running := f.in.Policies.Changed(), f.noteRunning()
	_, _, listening := f.listening.Get()
	for {
		select {
		case <-ctx.Done():
			return nil
		case now := <-second.C:
			f.with(func(r *record.Recorder) { r.Tick(now) })
		case <-policies:
			policies = f.in.Policies.Changed()
			f.with(func(r *record.Recorder) { r.PoliciesChanged(time.Now()); f.pace.PoliciesChanged() })
		case <-listening:
			_, _, listening = f.listening.Get()
			running = f.noteRunning()
		case <-running:
			running = f.noteRunning()
		case <-minute.C:
			running = f.noteRunning()
		}
	}
}

// awaitEndpoints waits until the agent has listed its endpoints. It returns false if ctx ends first.
func (f *Flows) awaitEndpoints(ctx context.Context) bool {
	_, listed := f.in.Endpoints.Initialized(f.in.DB.ReadTxn())
	select {
	case <-listed:
		return true
	case <-ctx.Done():
		return false
	}
}

func (f *Flows) noteRunning() (changed <-chan struct{}) {
	all, changed := f.in.Endpoints.AllWatch(f.in.DB.ReadTxn())
	if _, listening, _ := f.listening.Get(); listening {
		for endpoint := range all {
			if party := record.NewParty(endpoint.Labels); party.Job != "" {
				f.with(func(r *record.Recorder) { r.Ran(party, time.Now()) })
			}
		}
	}
	return changed
}

// The parts that can have a problem, the gravest first.
const (
	fromHubble = iota
	fromStore
	fromSockets
	parts
)

// problem is why some of the node's connections may not reach the kvstore. Its text must stay the same while it lasts.
type problem struct{ cause, remedy string }

func (f *Flows) setProblem(part int, p problem) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if p != f.problems[part] && p.cause != "" {
		f.in.Log.Error("Connections may go unrecorded", "cause", p.cause, "remedy", p.remedy)
	}
	f.problems[part] = p
	f.report()
}

func (f *Flows) report() {
	run, _, _ := f.in.Agent.Get()
	now := report.Recording{Names: run.Features.L7Proxy, Verbose: run.TracesEveryPacket}
	if f.in.Features.Services {
		now.DNSPort = f.in.DNS.DNSPort
	}
	for _, p := range f.problems {
		if now.Problem == "" {
			now.Problem, now.Remedy = p.cause, p.remedy
		}
	}
	if before, _, _ := f.in.Report.Get(); before.Flows == nil || *before.Flows != now {
		f.in.Report.Update(func(n *report.Node) { n.Flows = &now })
	}
}

// Stats are for the metrics.
type Stats struct {
	Recording            bool
	Records              int
	Events, Lost, Writes uint64
	Bytes                int64
}

// Stats returns the present figures, or false unless this is a node with --flows.
func (f *Flows) Stats() (s Stats, on bool) {
	if f.recorder == nil {
		return s, false
	}
	s = Stats{Events: f.events.Load(), Lost: f.lost.Load(), Writes: f.writes.Load(), Bytes: f.size.Load()}
	f.with(func(r *record.Recorder) { s.Records, s.Recording = r.Len(), f.problems == [parts]problem{} })
	return s, true
}
