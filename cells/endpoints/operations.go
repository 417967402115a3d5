package endpoints

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/cilium/statedb"
	"github.com/cilium/statedb/reconciler"
	"golang.org/x/sync/semaphore"
)

const (
	// roundWait is how long a round waits for its slowest endpoint. That one goes on in the background.
	roundWait    = 100 * time.Millisecond
	labelTimeout = 20 * time.Second
	labelsAtOnce = 32
)

var errUnderWay = errors.New("labelling is under way")

// operations labels a round's endpoints side by side, so that a stuck one
// delays no other. The reconciler calls it from one goroutine.
type operations struct {
	labeller *Labeller
	slots    *semaphore.Weighted
	underWay map[uint16]*attempt
}

type attempt struct {
	allocation  string
	metaChanges int
	// err is set once done is closed.
	done chan struct{}
	err  error
}

func newOperations(labeller *Labeller) *operations {
	return &operations{labeller: labeller, slots: semaphore.NewWeighted(labelsAtOnce), underWay: map[uint16]*attempt{}}
}

func (o *operations) start(ctx context.Context, e *Endpoint) {
	earlier := o.underWay[e.ID]
	sameAllocation := earlier != nil && earlier.allocation == e.ContainerID
	if sameAllocation && earlier.metaChanges == e.metaChanges {
		return
	}
	a := &attempt{allocation: e.ContainerID, metaChanges: e.metaChanges, done: make(chan struct{})}
	o.underWay[e.ID] = a
	go func() {
		defer close(a.done)
		if sameAllocation {
			// Labels from the older meta must not reach the agent last.
			<-earlier.done
		}
		if a.err = o.slots.Acquire(ctx, 1); a.err != nil {
			return
		}
		defer o.slots.Release(1)
		labelCtx, cancel := context.WithTimeout(ctx, labelTimeout)
		defer cancel()
		a.err = o.labeller.label(labelCtx, e.Endpoint)
		o.labeller.noteOutcome(e.ContainerID, a.err)
		if a.err != nil && ctx.Err() == nil {
			o.labeller.log.Warn("Cannot label an endpoint yet", "endpoint", e.ID, "allocation", e.ContainerID, "error", a.err)
		}
	}()
}

// outcome returns the result of the endpoint's attempt, or errUnderWay if that has not ended by deadline.
func (o *operations) outcome(id uint16, deadline time.Time) error {
	a := o.underWay[id]
	select {
	case <-a.done:
	case <-time.After(time.Until(deadline)):
	}
	select {
	case <-a.done:
		delete(o.underWay, id)
		return a.err
	default:
		return errUnderWay
	}
}

func (o *operations) UpdateBatch(ctx context.Context, _ statedb.ReadTxn, batch []reconciler.BatchEntry[*Endpoint]) {
	for _, entry := range batch {
		o.start(ctx, entry.Object)
	}
	deadline := time.Now().Add(roundWait)
	for i := range batch {
		batch[i].Result = o.outcome(batch[i].Object.ID, deadline)
	}
}

// Update is the reconciler's retry. Retries come one after another, so it never waits.
func (o *operations) Update(ctx context.Context, _ statedb.ReadTxn, _ statedb.Revision, e *Endpoint) error {
	o.start(ctx, e)
	err := o.outcome(e.ID, time.Now())
	if err != nil && !errors.Is(err, errUnderWay) {
		o.start(ctx, e)
	}
	return err
}

// Delete leaves the agent alone: a row goes because its endpoint has gone.
func (o *operations) Delete(_ context.Context, _ statedb.ReadTxn, _ statedb.Revision, e *Endpoint) error {
	delete(o.underWay, e.ID)
	return nil
}

func (o *operations) DeleteBatch(ctx context.Context, txn statedb.ReadTxn, batch []reconciler.BatchEntry[*Endpoint]) {
	for i, entry := range batch {
		batch[i].Result = o.Delete(ctx, txn, entry.Revision, entry.Object)
	}
}

// Prune is turned off: removing endpoints is housekeeping's, behind its guards.
func (*operations) Prune(context.Context, statedb.ReadTxn, iter.Seq2[*Endpoint, statedb.Revision]) error {
	return nil
}
