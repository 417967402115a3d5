package policy

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/cilium/hive/cell"

	"github.com/netreap/netreap/cells/agent"
	"github.com/netreap/netreap/cells/internal/loop"
	"github.com/netreap/netreap/cells/kvstore"
	"github.com/netreap/netreap/pkg/ledger"
	"github.com/netreap/netreap/pkg/policy/change"
	"github.com/netreap/netreap/pkg/policy/sink"
	"github.com/netreap/netreap/pkg/store"
)

// intake turns the sources' updates into accepted policies. It knows no sink.
type intake struct {
	*Policies
	ledger  *ledger.Ledger
	sources map[string]*source
	remover *remover
	// unpublished are the IDs of the policies whose row may be behind the ledger.
	unpublished map[string]struct{}
	// full says that the node has, or has had, all that the sources hold.
	full bool
	// began is when the intake started, and removing says that a missing policy is in its grace period.
	began    time.Time
	removing bool
}

// source is the intake's state for one source.
type source struct {
	ledger.Source
	from store.Store
	gate change.Gate
	// answered says that its watch has listed it, or has failed.
	answered bool
	// failure is why its watch has ended, until it has been read again.
	failure error
}

func newIntake(p *Policies, run agent.Run, stores kvstore.Connection, sources []ledger.Source, found sink.Found) *intake {
	in := &intake{
		Policies: p, ledger: ledger.New(run.Features, sources, found.Enforced),
		sources: map[string]*source{}, unpublished: map[string]struct{}{}, full: found.Full, began: time.Now(),
	}
	for _, record := range found.Spare {
		in.ledger.Adopt(record)
	}
	for _, s := range sources {
		in.sources[s.Name] = &source{Source: s, from: storeOf(s, stores), gate: change.Gate{Prefix: s.Prefix}}
	}
	in.remover = newRemover(p, in.ledger, in.sources, stores, run.PolicyDir)
	return in
}

func (in *intake) run(ctx context.Context, updates <-chan update, health cell.Health) error {
	var backoff loop.Backoff
	var again <-chan time.Time
	for {
		_, _, registered := in.Report.Registered.Get()
		in.remover.rememberStore(ctx)
		select {
		case <-ctx.Done():
			return nil
		case first := <-updates:
			in.take(first)
		case <-again:
		case <-registered:
		}
		for range len(updates) {
			in.take(<-updates)
		}

		// Removals are reviewed before publishing, so that a change's deletions are published together with its edits.
		now := time.Now()
		pause, err := in.remover.review(ctx, now)
		if ctx.Err() != nil {
			return nil
		}
		in.removing = err == nil && pause == graceLook
		in.publish(now)
		if in.reportFault(ctx, removing, err); err != nil {
			health.Degraded("Nothing is removed", err)
			pause = backoff.Next()
		} else {
			health.OK("Up to date")
			backoff.Reset()
		}
		for _, s := range in.sources {
			for _, wait := range []time.Duration{s.gate.Busy(now), in.patience(s, now)} {
				if wait > 0 && (pause == 0 || wait < pause) {
					pause = wait
				}
			}
		}
		if again = nil; pause > 0 {
			again = time.After(pause)
		}
	}
}

func (in *intake) take(u update) {
	in.sources[u.Source].answered, in.sources[u.Source].failure = true, u.err
	if u.err != nil {
		if in.ledger.Fail(u.Source, errors.Is(u.err, store.ErrDenied)) {
			in.Log.Warn("Going on without a source that the credentials may not read; grant the right, or turn the source off", "source", u.Source)
			in.remover.noteLosses(u.Source, u.Update, nil)
		}
		return
	}
	in.headroom.suit(len(u.Entries))
	changes := in.ledger.Take(u.Step)
	for _, c := range changes {
		logChange(in.Log, c)
	}
	gone := in.remover.noteLosses(u.Source, u.Update, changes)
	in.sources[u.Source].gate.Observe(time.Now(), u.Update, gone)
}

func logChange(log *slog.Logger, c ledger.Change) {
	if c.Record != nil {
		log.Debug("Policy changed", "key", c.Key, "revision", c.Record.Revision)
	}
	if p := c.Problem; p != nil {
		log.Error("Policy refused", "key", p.Key, "revision", p.Revision, "reason", p.Reason, "enforcing", p.Enforcing)
	}
	for _, warning := range c.Warnings {
		log.Warn("Policy may not mean what it seems to", "key", c.Key, "warning", warning)
	}
}
