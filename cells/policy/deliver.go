package policy

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/cilium/hive/cell"
	"github.com/cilium/statedb"

	"github.com/netreap/netreap/cells/agent"
	"github.com/netreap/netreap/cells/internal/loop"
	"github.com/netreap/netreap/cells/kvstore"
	"github.com/netreap/netreap/pkg/guard"
	"github.com/netreap/netreap/pkg/latest"
	"github.com/netreap/netreap/pkg/policy/resolve"
	"github.com/netreap/netreap/pkg/policy/sink"
)

// recheckInterval is how often the sink looks for others' changes that do not show in the agent's revision.
const recheckInterval = 20 * time.Second

// deliverer follows the accepted policies, and has the sink enforce them. It knows no source.
type deliverer struct {
	*Policies
	stores  kvstore.Connection
	sink    sink.Sink
	stepper *stepper
	nodes   *nodeSelectors
	changes statedb.ChangeIterator[*acceptedRow]
	// revision is that of the accepted policies at the last round.
	revision statedb.Revision
	// caughtUp says that the sink has been given what the sources held at the start, as far as they answered.
	caughtUp bool
	began    time.Time
	// failed are the IDs of the changed policies that the sink has not taken.
	failed     []string
	deliveries latest.Value[delivery]
	reader     *reader
	// due asks for a round in which no policy has changed.
	due <-chan struct{}
}

func newDeliverer(p *Policies, run agent.Run, stores kvstore.Connection, target sink.Sink, changes statedb.ChangeIterator[*acceptedRow]) *deliverer {
	return &deliverer{
		Policies: p, stores: stores, sink: target, stepper: newStepper(p, target, run, stores),
		nodes: newNodeSelectors(p, run.PolicyDir), changes: changes, revision: p.tables.accepted.Revision(p.tables.db.ReadTxn()), began: time.Now(),
	}
}

func (d *deliverer) run(ctx context.Context, health cell.Health) error {
	recheck := time.NewTicker(recheckInterval)
	defer recheck.Stop()
	var backoff loop.Backoff
	for {
		txn := d.tables.db.ReadTxn()
		var again <-chan time.Time
		err := d.round(ctx, txn)
		if ctx.Err() != nil {
			return nil
		}
		if d.reportFault(ctx, delivering, err); err != nil {
			health.Degraded("Cannot bring the agent up to date", err)
			again = time.After(backoff.Next())
		} else {
			health.OK(fmt.Sprintf("%d policies", d.tables.enforced.NumObjects(d.tables.db.ReadTxn())))
			backoff.Reset()
			if d.keptRules.Waiting() {
				again = time.After(heldLook)
			}
		}
		_, accepted := d.tables.accepted.AllWatch(txn)
		_, sources := d.tables.sources.AllWatch(txn)
		select {
		case <-ctx.Done():
			return nil
		case <-accepted:
		case <-sources:
		case <-again:
		case <-d.due:
		case <-d.reader.suspect:
			d.recheck(ctx)
		case <-d.stepper.hosts.due():
		case <-recheck.C:
			d.headroom.release()
			d.recheck(ctx)
		}
	}
}

// recheck has the sink find what others have changed, which the next round puts right.
func (d *deliverer) recheck(ctx context.Context) {
	err := d.sink.Recheck(ctx)
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		d.Log.Warn("Cannot check the agent's rules", "error", err)
	}
	d.reader.rechecked(ctx, err)
}

// round delivers the state at txn.
func (d *deliverer) round(ctx context.Context, txn statedb.ReadTxn) error {
	began, view := time.Now(), d.tables.view(txn)
	if _, delivered, _ := d.deliveries.Get(); !delivered {
		// What the agent has already is reported, whatever becomes of the first change.
		d.announce(view, began, false)
	}
	d.releaseConfirmed(ctx, view)
	view, changed := d.nodes.resolve(ctx, view, d.changed(txn))
	if len(changed) > 0 {
		d.lag.changed(began)
	}
	err := d.apply(ctx, view, changed)
	d.caughtUp = d.caughtUp || !view.awaited && (err == nil || time.Since(d.began) > longestFailureWait)
	before := d.announce(view, began, err == nil)
	err = cmp.Or(err, d.sink.Tidy(ctx), d.stepper.saveMemory())
	if d.sink.Receipt().Full != before.Full {
		d.announce(view, began, len(d.failed) == 0)
	}
	if view.full {
		d.headroom.release()
	}
	return err
}

// changed lists the policies that differ between the last round and txn.
func (d *deliverer) changed(txn statedb.ReadTxn) (ids []string) {
	revision := d.tables.accepted.Revision(txn)
	if revision == d.revision {
		return nil
	}
	d.revision = revision
	// A commit is visible a moment before the iterator is told of it. Without this wait, it would seem to have changed nothing.
	_, heard := d.changes.Next(txn)
	<-heard
	changes, _ := d.changes.Next(txn)
	for c := range changes {
		ids = append(ids, c.Object.ID)
	}
	return ids
}

// apply makes one step of what has changed. A change that failed before is
// tried again first. If it still fails, later ones go ahead but drop no rule,
// and those that share a policy with it wait.
func (d *deliverer) apply(ctx context.Context, view view, changed []string) error {
	var stuck error
	if len(d.failed) > 0 {
		all := union(d.failed, changed)
		disjoint := len(all) == len(d.failed)+len(changed)
		if stuck = d.stepper.step(ctx, view, all); stuck == nil {
			d.failed = nil
			return nil
		}
		if !disjoint || len(changed) == 0 {
			d.failed = all
			return stuck
		}
		view.full, view.Failed = false, d.failed
	}
	err := d.stepper.step(ctx, view, changed)
	if err != nil {
		d.failed = append(d.failed, changed...)
	}
	return cmp.Or(stuck, err)
}

// union returns the IDs that are in either list, sorted and each once.
func union(a, b []string) []string {
	all := slices.Concat(a, b)
	slices.Sort(all)
	return slices.Compact(all)
}

// releaseConfirmed lets go of the kept rules that `netreap confirm` has released.
func (d *deliverer) releaseConfirmed(ctx context.Context, view view) {
	if d.keptRules.Hold() == nil || !view.full {
		return
	}
	if err := reviewHold(ctx, d.Policies, d.stores, d.keptRules); err != nil {
		d.Log.Warn("Cannot look for a confirmation", "error", err)
	}
	_, held := d.stepper.problems(view)
	d.memory = d.memory.Release(d.judgeKept(view, held)...)
}

// judgeKept reports as held the policies that keep rules for a refusal, and returns those that have been released.
func (d *deliverer) judgeKept(view view, ids []string) (released []string) {
	items := make([]guard.Item, len(ids))
	for i, id := range ids {
		items[i] = guard.Item{Name: id, Version: view.Enforced(id).Revision}
	}
	total := d.tables.enforced.NumObjects(d.tables.db.ReadTxn())
	// A guard acts on an item only when it sees it for the second time. These need no grace period, so it is asked twice.
	d.keptRules.Judge(time.Now(), items, total)
	for _, item := range d.keptRules.Judge(time.Now(), items, total) {
		released = append(released, item.Name)
	}
	d.Report.Hold(d.keptRules.Kind, d.keptRules.Hold())
	return released
}

// announce hands the sink's state to the verifier. applied says that the sink has taken all that is in view.
func (d *deliverer) announce(view view, at time.Time, applied bool) sink.Receipt {
	problems, held := d.stepper.problems(view)
	if view.full {
		d.judgeKept(view, held)
	}
	next := delivery{
		Receipt: d.sink.Receipt(), policies: d.tables.enforced.NumObjects(d.tables.db.ReadTxn()),
		problems: slices.Concat(view.unfinished, problems), instead: resolve.Instead(view.troubled, view.Node), caughtUp: d.caughtUp, steps: d.steps.count(),
	}
	if applied {
		next.at, next.sources = at, view.applied
	}
	d.deliveries.Set(next)
	return next.Receipt
}
