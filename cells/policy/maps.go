package policy

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/netreap/netreap/cells/agent"
	"github.com/netreap/netreap/cells/kvstore"
	agentapi "github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/latest"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/capacity"
	"github.com/netreap/netreap/pkg/policy/sink"
	"github.com/netreap/netreap/pkg/report"
)

const (
	checkMaps = "policy-maps"
	// mapsPatience is how long a step waits for the node's endpoints or the cluster's identities.
	mapsPatience = 5 * time.Second
)

// mapGuard is a sink that isolates each workload whose rules do not fit in its
// policy map. The rule that does so is one more policy, which only the sink behind
// it knows, and which goes in the same step as the change that calls for it.
type mapGuard struct {
	sink.Sink
	p      *Policies
	run    agent.Run
	stores kvstore.Connection
	// due asks the deliverer for a step, although no policy has changed.
	due chan struct{}
	// delivered is what the sink has taken.
	delivered latest.Value[deliveredIsolation]

	mu      sync.Mutex
	counter *capacity.Counter
	peers   clusterIdentities
	// resumed says that the Isolation in delivered has been rebuilt from the rules that Open found.
	resumed bool
	// ending are the faults of workloads that are no longer isolated. They stay until the endpoints enforce that.
	ending []report.Fault
	// overflowed are the labels of the workloads whose maps the agent keeps failing to write.
	overflowed [][]string
}

type deliveredIsolation struct {
	capacity.Isolation
	// rules is nil if the sink has none.
	rules  []byte
	loaded func(context.Context) (uint64, error)
}

func newMapGuard(p *Policies, run agent.Run, stores kvstore.Connection, target sink.Sink) *mapGuard {
	p.Report.Update(func(n *report.Node) { n.PolicyMapSize = run.PolicyMapSize })
	return &mapGuard{
		Sink: target, p: p, run: run, stores: stores, due: make(chan struct{}, 1),
		counter: capacity.NewCounter(run.Features, run.PolicyMapSize/2),
	}
}

// Open keeps the isolation out of what it finds, since no source has it.
func (g *mapGuard) Open(ctx context.Context) (sink.Found, error) {
	found, err := g.Sink.Open(ctx)
	if err != nil {
		return found, err
	}
	held := deliveredIsolation{rules: takeOwn(&found, capacity.IsolationID)}
	g.delivered.Set(held)
	g.counter.Apply(policy.Step{Set: found.Enforced})
	g.p.maps.Set(g)
	return found, nil
}

// records is the isolation as the sink has it.
func (g *mapGuard) records() []policy.Record {
	held, _, _ := g.delivered.Get()
	return withOwn(policy.Step{}, capacity.IsolationID, nil, held.rules).Set
}

// Apply has reported each isolated workload by the time that it returns, and so before the step is confirmed.
func (g *mapGuard) Apply(ctx context.Context, step policy.Step, full bool) error {
	// Without the endpoints, what is isolated stays so. The step cannot be confirmed either.
	known := g.p.workloads.known() || g.p.listEndpoints(ctx)

	g.mu.Lock()
	undo := g.counter.Apply(step)
	held, _, _ := g.delivered.Get()
	next := held
	if known {
		next = g.decide(ctx, !step.Empty())
	}
	g.mu.Unlock()

	err := g.Sink.Apply(ctx, withOwn(step, capacity.IsolationID, held.rules, next.rules), full)

	g.mu.Lock()
	defer g.mu.Unlock()
	if err != nil {
		g.counter.Apply(undo)
		return err
	}
	if known {
		next.loaded, g.resumed = g.Sink.Receipt().Loaded, true
		g.commit(next)
	}
	return nil
}

// decide returns the isolation that the node should have now. The caller holds the lock.
// It asks the agent nothing while every map has room, so that a change is not delayed.
func (g *mapGuard) decide(ctx context.Context, policiesChanged bool) deliveredIsolation {
	held, _, _ := g.delivered.Get()
	running, expected := g.p.workloads.labels()
	judge := func() capacity.Isolation {
		node := capacity.Node{
			Counter: g.counter, Limit: g.run.PolicyMapSize, Workloads: slices.Concat(running, expected), Overflowed: g.overflowed,
			PoliciesChanged: policiesChanged, Outdated: !g.peers.current, Now: time.Now(),
		}
		if g.resumed {
			return held.Next(node)
		}
		rules, _ := policy.Decode(held.rules) // With none, nothing is isolated.
		return capacity.Resume(rules, node).Next(node)
	}
	next := deliveredIsolation{Isolation: judge(), loaded: held.loaded}
	// The list of identities is refreshed only while some workload here selects peers by labels,
	// so it is out of date when the first such workload appears.
	if next.ByLabels && (next.Crowded || time.Since(g.peers.asked) > 2*longestListPause) {
		// No workload is isolated because of an old list, however long a new one takes to get.
		if g.peers.olderThan(freshIfCrowded) || (next.Exceeds(held.Isolation) && time.Since(g.peers.asked) >= freshIfCrowded) {
			g.takeIdentities(g.listIdentities(ctx))
		}
		// A new workload may be its own peer, and so the one that fills its map.
		g.counter.SetIdentities(capacity.Including(g.peers.all, expected))
		next.Isolation = judge()
	}
	if rules := next.Rules(g.run.Features); len(rules) > 0 {
		next.rules = rules.JSON()
	}
	return next
}

// commit records next as delivered, and reports its faults. The caller holds the lock.
func (g *mapGuard) commit(next deliveredIsolation) {
	held, _, _ := g.delivered.Get()
	faults := next.Faults()
	g.ending = slices.DeleteFunc(slices.Concat(g.ending, held.Faults()), func(old report.Fault) bool {
		return slices.ContainsFunc(faults, func(f report.Fault) bool { return f.Subject == old.Subject })
	})
	g.delivered.Set(next)
	g.p.Report.SetFaults(checkMaps, slices.Concat(faults, g.ending)...)
}

// Receipt also ends the faults of workloads that are no longer isolated, once their packets pass again.
func (g *mapGuard) Receipt() sink.Receipt {
	g.mu.Lock()
	ending := slices.Clone(g.ending)
	g.mu.Unlock()
	receipt := g.Sink.Receipt()
	if len(ending) == 0 {
		return receipt
	}
	loaded := receipt.Loaded
	receipt.Loaded = func(ctx context.Context) (uint64, error) {
		revision, err := loaded(ctx)
		if err != nil {
			return revision, err
		}
		// The verifier asks again, and reports an endpoint that stays behind.
		_ = agentapi.Poll(ctx, func() (string, error) { return g.p.Client.EndpointBehind(ctx, revision) })
		g.mu.Lock()
		defer g.mu.Unlock()
		g.ending = slices.DeleteFunc(g.ending, func(f report.Fault) bool { return slices.Contains(ending, f) })
		held, _, _ := g.delivered.Get()
		g.commit(held)
		return revision, nil
	}
	return receipt
}

// review decides again with no change of policy, and asks for a step if one is needed.
func (g *mapGuard) review(ctx context.Context) capacity.Isolation {
	g.mu.Lock()
	defer g.mu.Unlock()
	next := g.decide(ctx, false)
	if held, _, _ := g.delivered.Get(); g.resumed && bytes.Equal(held.rules, next.rules) {
		g.commit(next)
	} else {
		signal(g.due)
	}
	return next.Isolation
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
