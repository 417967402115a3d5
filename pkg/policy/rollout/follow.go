package rollout

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/netreap/netreap/pkg/ledger"
	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/policy/progress"
	"github.com/netreap/netreap/pkg/store"
)

// follower watches a source, and adds to a goal each state that the source passes through.
type follower struct {
	source ledger.Source
	from   store.Store
	// arrived says whether the source's entries include what was written. Once they do, it is not asked again
	// until the watch fails or lists everything anew, as it does after a restore of the store.
	arrived func([]store.Entry) (bool, error)
	entries map[string]store.Entry

	// answered is closed after the first list, or the first failure.
	answered chan struct{}
	answer   sync.Once

	mu      sync.Mutex
	goal    goal
	failure error
}

func newFollower(from store.Store, source ledger.Source, inQuestion map[string]bool, arrived func([]store.Entry) (bool, error)) *follower {
	return &follower{from: from, source: source, arrived: arrived, answered: make(chan struct{}), goal: goal{keys: inQuestion}}
}

// run watches until ctx ends.
func (f *follower) run(ctx context.Context) {
	for again := true; again; again = pause.For(ctx, time.Second) {
		watching, stop := context.WithCancelCause(ctx)
		stop(f.from.Watch(watching, f.source.Prefix, func(update store.Update) {
			if err := f.take(update); err != nil {
				stop(err)
			}
		}))
		f.publish(f.goal, context.Cause(watching))
	}
}

func (f *follower) take(update store.Update) error {
	if update.Full {
		f.entries = map[string]store.Entry{}
	}
	for _, key := range update.Deleted {
		delete(f.entries, key)
	}
	for _, entry := range update.Entries {
		f.entries[entry.Key] = entry
	}
	entries, next := slices.Collect(maps.Values(f.entries)), f.goal
	state := progress.Observe(f.source, f.from.Kind(), entries, update.Revision)
	var err error
	if update.Full || next.unmirrored || f.failure != nil {
		var arrived bool
		arrived, err = f.arrived(entries)
		next.states, next.unmirrored = nil, !arrived || state.Incomplete
	}
	next.states = append(next.states, state)
	f.publish(next, err)
	return err
}

func (f *follower) publish(g goal, failure error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.goal, f.failure = g, failure
	f.answer.Do(func() { close(f.answered) })
}

func (f *follower) current() (goal, error) {
	<-f.answered
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.goal, f.failure
}
