package policy

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/policy/lockout"
	"github.com/netreap/netreap/pkg/policy/readback"
	"github.com/netreap/netreap/pkg/policy/sink"
	"github.com/netreap/netreap/pkg/report"
)

// The pause between two looks at the agent is lookShare times as long as a look takes, within these bounds.
const (
	shortestLookPause = 2 * time.Second
	longestLookPause  = 5 * time.Second
	lookShare         = 50
)

// blindFor is how long a listening agent may fail to answer before that is a fault. A busy one answers 429 for a while.
const blindFor = 7 * time.Second

// The checks of the read-back, by which the report keeps their faults apart.
const (
	checkAnswers  = "answers"
	checkDatapath = "datapath"
	checkRules    = "rules"
	checkListing  = "listing"
)

// reader reads back what one run of the agent enforces, and keeps doing so.
type reader struct {
	*Policies
	settings agent.Settings
	// suspect asks the deliverer to compare the agent's rules with its own.
	suspect chan struct{}
	// unlisted says that the last such comparison failed.
	unlisted atomic.Bool

	mu       sync.Mutex
	datapath readback.Datapath
	// looked is when the newest look that was answered began.
	looked time.Time

	rulesMu sync.Mutex
	// rules is the sink's last finding, and rulesKnown says that there is one.
	rules      []report.Fault
	rulesKnown bool
}

func newReader(p *Policies, settings agent.Settings) *reader {
	p.Report.SetFaults(checkListing)
	return &reader{Policies: p, settings: settings, suspect: make(chan struct{}, 1), looked: time.Now()}
}

func (r *reader) run(ctx context.Context, target sink.Sink) error {
	for took := time.Duration(0); pause.For(ctx, min(max(lookShare*took, shortestLookPause), longestLookPause)); {
		began := time.Now()
		endpoints, err := r.look(ctx)
		if took = 0; err != nil {
			continue
		}
		if took = time.Since(began); !target.Explains(endpoints) || r.unlisted.Load() {
			signal(r.suspect)
		}
	}
	return nil
}

// look asks the agent, and reports what is wrong before it returns.
func (r *reader) look(ctx context.Context) ([]agent.Endpoint, error) {
	asking, cancel := context.WithTimeout(ctx, blindFor)
	defer cancel()
	look, err := r.ask(asking)
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case look.At.Before(r.looked):
		// A newer look has been reported already.
	case err == nil:
		r.looked = look.At
		r.workloads.see(look.At, look.Endpoints)
		r.mode.Set(look.Mode)
		r.reportNetwork(r.settings, look)
		r.datapath.NeedingEnvoy = func(e agent.Endpoint) []string { return readback.NeedingEnvoy(r.tables.records(), e.Labels) }
		r.datapath.LastFailure = func(e agent.Endpoint) string {
			failure, _ := r.Client.LastFailure(asking, e.ID) // The next look asks again.
			return failure
		}
		r.Report.SetFaults(checkDatapath, r.datapath.Judge(look)...)
		r.Report.SetFaults(checkAnswers)
	default:
		if away := !r.Client.Listening(ctx); away || time.Since(r.looked) >= blindFor {
			r.Log.Warn("Cannot read back what the agent enforces", "error", err)
			r.Report.SetFaults(checkAnswers, readback.Blind(away))
		}
	}
	return look.Endpoints, err
}

func (r *reader) ask(ctx context.Context) (look readback.Look, err error) {
	look.At = time.Now()
	if look.Mode, err = r.Client.Mode(ctx); err != nil {
		return look, err
	}
	if look.StoreLost, err = r.Client.StoreLost(ctx); err != nil {
		return look, err
	}
	look.HostClosed = r.settings.HostFirewall && look.Mode.Always && !look.Mode.Audit && !lockout.AllowsEgress(r.tables.records())
	look.Endpoints, err = r.Client.RestoredEndpoints(ctx)
	look.EnvoyAbsent = slices.ContainsFunc(look.Endpoints, func(e agent.Endpoint) bool { return e.UsesEnvoy }) && r.Client.EnvoyAbsent(ctx)
	return look, err
}

// rechecked takes the outcome of the sink's Recheck, which fails if the agent's rules had to be read and could not be.
func (r *reader) rechecked(ctx context.Context, err error) {
	if r.unlisted.Store(err != nil); err != nil && r.Client.Listening(ctx) {
		r.Report.SetFaults(checkListing, readback.Unlisted())
	} else {
		r.Report.SetFaults(checkListing)
	}
}

// foundRules takes how the agent's rules differ from those that the sink has given it.
func (r *reader) foundRules(faults ...report.Fault) {
	is := func(kind report.FaultKind) func(report.Fault) bool {
		return func(f report.Fault) bool { return f.Kind == kind }
	}
	r.rulesMu.Lock()
	defer r.rulesMu.Unlock()
	if r.rulesKnown && slices.Equal(faults, r.rules) {
		return
	}
	if len(faults)+len(r.rules) > 0 {
		signal(r.suspect)
	}
	r.rules, r.rulesKnown = faults, true
	lost := slices.ContainsFunc(faults, is(report.FaultRulesLost))
	r.ready.Update(func(ready *readiness) { ready.lost = lost })
	if lost {
		// Rules that are back in the agent are not yet back in its endpoints. The verifier says when they are.
		r.Report.Update(withdrawDigests)
	}
	if r.Config.AllowOtherRules {
		faults = slices.DeleteFunc(slices.Clone(faults), is(report.FaultStrayRules))
	}
	r.Report.SetFaults(checkRules, faults...)
}
