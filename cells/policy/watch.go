package policy

import (
	"context"
	"fmt"

	"github.com/cilium/hive/cell"

	"github.com/netreap/netreap/cells/kvstore"
	"github.com/netreap/netreap/pkg/ledger"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/store"
)

// update is news from one source: a step, or that its watch has failed.
type update struct {
	ledger.Step
	err error
}

// watch follows one source for the intake.
type watch struct {
	source  ledger.Source
	from    store.Store
	agent   policy.Agent
	updates chan<- update
	// listed says that the source has been read once.
	listed bool
}

func storeOf(source ledger.Source, stores kvstore.Connection) store.Store {
	if source.InKVStore {
		return stores.KV
	}
	return stores.Policies
}

func (w *watch) run(ctx context.Context, health cell.Health) error {
	err := w.from.Watch(ctx, w.source.Prefix, func(next store.Update) {
		step := ledger.Step{Source: w.source.Name, Update: next}
		if next.Full {
			health.OK("Watching " + w.source.Prefix + " in " + w.from.Kind())
		}
		if !w.listed {
			// Every entry of the first list must be parsed. Doing that here overlaps with opening the sink.
			step, w.listed = ledger.Judge(w.source, next, w.agent), true
		}
		w.send(ctx, update{Step: step})
	})
	err = fmt.Errorf("watching %s in %s; what is enforced stays: %w", w.source.Prefix, w.from.Kind(), err)
	w.send(ctx, update{ledger.Step{Source: w.source.Name}, err})
	return err
}

func (w *watch) send(ctx context.Context, u update) {
	select {
	case w.updates <- u:
	case <-ctx.Done():
	}
}
