package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/netreap/netreap/pkg/history"
	"github.com/netreap/netreap/pkg/policy/change"
	"github.com/netreap/netreap/pkg/store"
)

// closingTimeout bounds the last write to the journal, which an interrupt does not stop.
const closingTimeout = 2 * time.Minute

// ErrUnfinished comes with the failure of a Commit that has left its change open.
var ErrUnfinished = errors.New("the change is unfinished: nodes keep the earlier versions of its policies until you run this command again")

// Receipt is what a Commit reports besides its error.
type Receipt struct {
	// NoHistory says that the credentials may not touch the history, which was then not kept.
	NoHistory bool
	// JournalDenied is set if the change needed the journal, and the credentials may not use it.
	JournalDenied error
	// Unfinished are the changes that are still open. They are looked up only if the plan overlapped an open change, or if one is old.
	Unfinished []change.Unfinished
}

func (p *Policies) folder() change.Folder {
	return change.Folder{Store: p.Store, Prefix: p.Prefix, MaxBytes: p.Store.Limits().Bytes, Variables: p.IsVariables()}
}

// journal reads the folder's journal. It returns an empty one if the credentials may not read it.
func (p *Policies) journal(ctx context.Context) (change.Journal, error) {
	journal, err := p.folder().Journal(ctx)
	if errors.Is(err, store.ErrDenied) {
		err = nil
	}
	return journal, err
}

// Unfinished returns the changes that hold something back, as far as the credentials can see.
func (p *Policies) Unfinished(ctx context.Context) ([]change.Unfinished, error) {
	journal, err := p.journal(ctx)
	if err != nil || len(journal.Open) == 0 {
		return nil, err
	}
	stored, err := p.All(ctx)
	if errors.Is(err, store.ErrDenied) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return journal.Unfinished(stored), nil
}

// IsHeldBy says whether u holds back a policy that the plan is about.
func (p Plan) IsHeldBy(u change.Unfinished) bool {
	return p.Prunes || slices.ContainsFunc(p.Names(), u.Holds)
}

// Commit writes a plan with its history, so that nodes take it as one change,
// and marks each edit that it has written. It also finishes what an earlier run
// left open of the same policies.
func (p *Policies) Commit(ctx context.Context, plan Plan, action history.Action, author string) (Receipt, error) {
	w := &writer{Policies: p, stamp: history.Version{Action: action, Time: time.Now().UTC().Truncate(time.Second), Author: author}}
	batches, err := w.split(ctx, plan.Edits)
	if err != nil {
		return Receipt{}, err
	}
	journal, err := p.journal(ctx)
	if err != nil {
		return Receipt{}, err
	}
	var receipt Receipt
	overlaps := len(journal.Open) > 0 && (plan.Prunes || journal.Touches(plan.Names()))
	old := journal.HasOld(time.Now())
	if overlaps || !isAtomic(batches) {
		receipt.JournalDenied, err = w.writeAsChange(ctx, plan, batches)
	} else if err = w.writeAll(ctx, batches); err == nil && old {
		// This clears away a dead writer's change that holds nothing back. The plan does not depend on it.
		_ = p.folder().End(ctx, "", nil)
	}
	if receipt.NoHistory = w.noHistory; err == nil && (overlaps || old) {
		if receipt.Unfinished, err = p.Unfinished(ctx); err != nil {
			err = fmt.Errorf("all was written, but an unfinished change may hold it back: see `netreap policy status`: %w", err)
		}
	}
	return receipt, err
}

func (w *writer) writeAll(ctx context.Context, batches []batch) error {
	for _, b := range batches {
		if err := w.write(ctx, b); err != nil {
			return err
		}
	}
	return nil
}

// writeAsChange writes the batches under the journal, or without it if that is denied.
func (w *writer) writeAsChange(ctx context.Context, plan Plan, batches []batch) (denied, err error) {
	var id string
	if len(plan.Edits) > 0 {
		writes := make([]change.Write, len(plan.Edits))
		for i, e := range plan.Edits {
			writes[i] = e.write()
		}
		if id, err = w.folder().Begin(ctx, w.stamp.Author, writes, plan.decision.Names...); errors.Is(err, store.ErrDenied) {
			return err, w.writeAll(ctx, batches)
		}
	}
	for i := 0; i < len(batches) && err == nil; i++ {
		if i > 0 {
			err = w.checkListed(ctx, id, len(plan.Edits))
		}
		if err == nil {
			err = w.write(ctx, batches[i])
		}
	}

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closingTimeout)
	defer cancel()
	switch {
	case errors.Is(err, errTakenOver):
		return nil, err
	case err != nil && w.mayHaveWritten.Load():
		return nil, fmt.Errorf("%w; %w", err, ErrUnfinished)
	case err != nil:
		// If this fails too, what is left holds nothing back, and a later run clears it away.
		_ = w.folder().End(ctx, id, nil)
		return nil, err
	}
	if err = w.folder().Finish(ctx, id, plan.decision); id == "" && errors.Is(err, store.ErrDenied) {
		return err, nil
	} else if err != nil {
		return nil, fmt.Errorf("%w; %w", err, ErrUnfinished)
	}
	return nil, nil
}

var errTakenOver = fmt.Errorf("some of these policies were %w, which took this run for dead: look with `netreap policy diff`, then run it again", store.ErrConflict)

// checkListed fails once the journal no longer holds back all of a change's writes.
func (w *writer) checkListed(ctx context.Context, id string, writes int) error {
	journal, err := w.folder().Journal(ctx)
	if err == nil && !slices.ContainsFunc(journal.Open, func(c change.Change) bool { return c.ID == id && (c.Unlisted || len(c.Writes) == writes) }) {
		return errTakenOver
	}
	return err
}
