// Package changes is the leader's log of the writes to policies, whichever tool made them.
package changes

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/cilium/hive/cell"
	"golang.org/x/sync/errgroup"

	"github.com/netreap/netreap/cells/kvstore"
	"github.com/netreap/netreap/cells/leader"
	"github.com/netreap/netreap/cells/policy"
	"github.com/netreap/netreap/pkg/ledger"
	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/policy/changelog"
	"github.com/netreap/netreap/pkg/store"
)

// Cell adds the leader's duty.
var Cell = cell.Module(
	"changes",
	"Logs the writes to policies",
	cell.Provide(newDuty),
)

const (
	// gather is how long the writes of one entry collect. It also bounds the log's own writes.
	gather = time.Second
	// retryInterval is long, since each try reads a whole source.
	retryInterval = 10 * time.Second
)

func newDuty(config policy.Config, stores *kvstore.Stores, log *slog.Logger) leader.Duties {
	return leader.Duties{List: []leader.Duty{{Name: "changes", Run: func(ctx context.Context, term *leader.Term, health cell.Health) error {
		connection, _, err := stores.Await(ctx)
		if err != nil {
			return err
		}
		health.OK("Watching")
		var watches sync.WaitGroup
		for _, source := range config.Sources(term.Cluster) {
			from := connection.Policies
			if source.InKVStore {
				from = connection.KV
			}
			watches.Go(func() {
				// A failure is logged only for debugging: the nodes report a source that cannot be read, and the next try catches up from the checkpoint.
				for err := observe(ctx, term, source, from); pause.For(ctx, retryInterval); err = observe(ctx, term, source, from) {
					log.Debug("Cannot log the writes to a source", "source", source.Name, "error", err)
				}
			})
		}
		watches.Wait()
		return nil
	}}}}
}

func observe(ctx context.Context, term *leader.Term, source ledger.Source, from store.Store) error {
	ring := changelog.Ring{Store: term, Folder: term.Cluster.SeenChanges()}
	key := ring.Folder + "checkpoint-" + source.Name
	var saved changelog.Checkpoint
	if entry, err := term.Get(ctx, key); err == nil {
		_ = json.Unmarshal(entry.Value, &saved) // Without a readable checkpoint, the log starts now.
	} else if !errors.Is(err, store.ErrNotFound) {
		return err
	}
	var mu sync.Mutex
	observer, touched := changelog.NewObserver(source, saved), make(chan struct{}, 1)
	work, ctx := errgroup.WithContext(ctx)
	work.Go(func() error {
		return from.Watch(ctx, source.Prefix, func(update store.Update) {
			mu.Lock()
			defer mu.Unlock()
			observer.Take(update, time.Now())
			select {
			case touched <- struct{}{}:
			default:
			}
		})
	})
	work.Go(func() error {
		for {
			select {
			case <-touched:
			case <-ctx.Done():
			}
			if !pause.For(ctx, gather) {
				return nil
			}
			mu.Lock()
			entries := observer.Drain()
			checkpoint, _ := observer.Checkpoint()
			mu.Unlock()
			for _, e := range entries {
				if _, err := ring.Append(ctx, e); err != nil {
					return err
				}
			}
			value, err := json.Marshal(checkpoint)
			if err == nil {
				err = term.Ensure(ctx, key, value)
			}
			if err != nil {
				return err
			}
		}
	})
	return work.Wait()
}
