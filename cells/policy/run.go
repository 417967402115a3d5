package policy

import (
	"context"
	"log/slog"
	"slices"

	"github.com/cilium/hive/cell"
	"golang.org/x/sync/errgroup"

	"github.com/netreap/netreap/cells/agent"
	"github.com/netreap/netreap/cells/internal/loop"
	"github.com/netreap/netreap/cells/kvstore"
	"github.com/netreap/netreap/pkg/ledger"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/sink"
	"github.com/netreap/netreap/pkg/report"
)

// run builds the pipeline anew for each run of the agent, because the agent's version and
// settings decide which policies are valid and how they are delivered.
//
//	watch ─▶ intake ─▶ tables ─▶ deliverer ─▶ sink ─▶ agent ─▶ reader ─▶ verifier ─▶ report
func (p *Policies) run(ctx context.Context, run agent.Run, stores kvstore.Connection, health cell.Health) error {
	readBack := newReader(p, run.Settings)
	target, err := sink.For(p.sinkNode(run, readBack))
	if err != nil {
		return err
	}
	sources, unread := p.Config.Sources(stores.Cluster), map[string]report.Source{}
	for _, source := range sources {
		unread[source.Name] = report.Source{Store: storeOf(source, stores).Kind(), Prefix: source.Prefix}
	}
	p.Report.Update(func(n *report.Node) { n.Sources, n.Delivery = unread, target.Name() })
	updates := make(chan update, 64)
	group, ctx := errgroup.WithContext(ctx)
	startWatches := func() {
		for _, source := range sources {
			w := &watch{source: source, from: storeOf(source, stores), agent: run.Features, updates: updates}
			group.Go(func() error { return loop.Retry(ctx, p.Log, health.NewScope(source.Name), w.run) })
		}
	}

	// A restarted agent may have lost its rules. Giving them back is urgent, so the watches
	// start only afterwards. When the operator starts, they run while the sink is opened.
	restarted := p.lastSink != nil
	if !restarted {
		p.headroom.reserve()
		startWatches()
	}
	// Each of these wraps the sink before it, and adds the node's own policies to a step.
	guarded := newMapGuard(p, run, stores, target)
	opener := newCheckOpener(p, run.Features, guarded, guarded.due)
	own := newOwnRules(p, run, opener, guarded.due)
	found, opened := p.open(ctx, own, sources, health)
	if !opened {
		return group.Wait()
	}
	if restarted {
		startWatches()
	} else {
		p.headroom.suit(len(found.Enforced))
	}

	in := newIntake(p, run, stores, sources, found)
	changes, err := p.tables.reset(in.sourceRows(), found.Enforced)
	if err != nil {
		return err
	}
	defer changes.Close()
	p.lastSink = target
	p.opened.Set(true)
	out := newDeliverer(p, run, stores, own, changes)
	out.reader, out.due = readBack, guarded.due
	check := &verifier{Policies: p, agent: run.ID, reader: readBack, deliveries: &out.deliveries}
	group.Go(func() error { return in.run(ctx, updates, health.NewScope("removal")) })
	group.Go(func() error { return out.run(ctx, health) })
	group.Go(func() error { return readBack.run(ctx, target) })
	group.Go(func() error { return guarded.watch(ctx) })
	group.Go(func() error { return opener.watch(ctx) })
	group.Go(func() error { return own.watch(ctx) })
	group.Go(func() error { return out.nodes.follow(ctx, guarded.due) })
	if run.JobPolicies.On() {
		group.Go(func() error {
			return loop.Retry(ctx, p.Log, health.NewScope("job-policies"), func(ctx context.Context, health cell.Health) error { return own.publishJobs(ctx, stores, health) })
		})
	}
	group.Go(func() error { return loop.Retry(ctx, p.Log, health.NewScope("confirm"), check.run) })
	return group.Wait()
}

func (p *Policies) sinkNode(run agent.Run, readBack *reader) sink.Node {
	node := sink.Node{Client: p.Client, Agent: run.Settings, Run: run.ID, Dir: run.PolicyDir, Log: p.Log, Found: readBack.foundRules, LastSink: p.lastSink}
	if !run.ReadsDirectory {
		node.Agent.PolicyDir = ""
	}
	if p.lastSink != nil {
		guarded, _, _ := p.maps.Get()
		opener, _, _ := p.checks.Get()
		own, _, _ := p.own.Get()
		node.Last = sink.Found{Enforced: slices.Concat(p.tables.records(), guarded.records(), opener.records(), own.records()), Full: p.lastSink.Receipt().Full}
	}
	return node
}

// open finds out which policies the node has, and retries until it knows.
// Updates wait for that, because a bad value falls back to the version that the node has.
func (p *Policies) open(ctx context.Context, target sink.Sink, sources []ledger.Source, health cell.Health) (found sink.Found, opened bool) {
	// Only the end of ctx stops the retries, and opened is then false.
	_ = loop.Retry(ctx, slog.New(slog.DiscardHandler), health, func(ctx context.Context, _ cell.Health) (err error) {
		found, err = target.Open(ctx)
		opened = err == nil
		p.reportFault(ctx, delivering, err)
		return err
	})
	for _, records := range [][]policy.Record{found.Enforced, found.Spare} {
		for i, record := range records {
			if record.Source == "" {
				records[i].Source, records[i].Key = ledger.Origin(record.ID, sources)
			}
		}
	}
	return found, opened
}
