package nomad

import (
	"context"
	"log/slog"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/cilium/hive/cell"
	"github.com/cilium/hive/job"
	"golang.org/x/sync/semaphore"

	"github.com/netreap/netreap/cells/internal/loop"
	"github.com/netreap/netreap/cells/role"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/pause"
)

const (
	// readGap is the pause between two reads of an allocation, so that the many changes of its start cost one read.
	readGap = 5 * time.Second
	// pollInterval is for an allocation that gets no blocking query, and the longest pause after errors.
	pollInterval = time.Minute
	// queriesOverTCP is half of the connections that Nomad takes from one address by default.
	// Past that limit it refuses every request, also for a new allocation's labels.
	queriesOverTCP = 50
	// otherQueriesOverTCP is a separate limit for the allocations whose labels cannot change, so that they never delay the others.
	otherQueriesOverTCP = 20
)

// follower keeps the table true to Nomad's updates in place, with a blocking query for each
// allocation. A query for the whole node would resend every allocation at each change of one,
// and the event stream cannot be filtered by node.
type follower struct {
	node                  *Node
	log                   *slog.Logger
	queries, otherQueries *semaphore.Weighted
	gap                   time.Duration
	poll                  time.Duration
}

func registerFollower(role role.Role, node *Node, log *slog.Logger, jobs job.Group) {
	if !role.Node {
		return
	}
	queries, others := int64(queriesOverTCP), int64(otherQueriesOverTCP)
	if node.client.UsesSocket() {
		queries, others = math.MaxInt64, math.MaxInt64
	}
	f := follower{node: node, log: log, queries: semaphore.NewWeighted(queries), otherQueries: semaphore.NewWeighted(others), gap: readGap, poll: pollInterval}
	jobs.Add(loop.Job("follow", log, func(ctx context.Context, _ cell.Health) error {
		f.run(ctx)
		return nil
	}))
}

// run keeps one goroutine for each row that is to be followed, until ctx ends.
func (f follower) run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	stops := map[string]context.CancelFunc{}
	for ctx.Err() == nil {
		rows, changed := f.node.table.AllWatch(f.node.db.ReadTxn())
		wanted := map[string]bool{}
		for row := range rows {
			wanted[row.ID] = row.Followed
			if row.Followed && stops[row.ID] == nil {
				followCtx, stop := context.WithCancel(ctx)
				stops[row.ID] = stop
				running.Go(func() { f.follow(followCtx, row.full) })
			}
		}
		for id, stop := range stops {
			if !wanted[id] {
				stop()
				delete(stops, id)
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func (f follower) follow(ctx context.Context, last nomad.Allocation) {
	id, index := last.ID, last.ModifyIndex
	if !last.LabelsCanChange() {
		f.queries = f.otherQueries
	}
	for gap := f.gap; pause.For(ctx, gap-rand.N(gap/4)); {
		now, err := f.next(ctx, id, index)
		if ctx.Err() != nil {
			return
		}
		f.node.reportHealth(err)
		if err == nil {
			err = f.node.modify(id, func(row *Allocation) *Allocation { return row.updated(now, f.node.followAll) })
		}
		if err == nil {
			gap, index = f.gap, now.ModifyIndex
			continue
		}
		if gap == f.gap {
			f.log.Warn("Cannot follow an allocation, whose labels stay as they are", "allocation", id, "error", err)
		}
		// Index 0 does not wait: a Nomad that was restored may be behind the last index.
		gap, index = min(2*gap, f.poll), 0
		_ = f.node.modify(id, func(row *Allocation) *Allocation { return row.failed(err) })
	}
}

func (f follower) next(ctx context.Context, id string, index uint64) (nomad.Allocation, error) {
	waitCtx, cancel := context.WithTimeout(ctx, f.poll)
	defer cancel()
	if index == 0 || f.queries.Acquire(waitCtx, 1) != nil {
		return f.node.client.Allocation(ctx, id)
	}
	defer f.queries.Release(1)
	return f.node.client.AllocationAfter(ctx, id, index)
}
