package flows

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cilium/hive/cell"

	"github.com/netreap/netreap/cells/kvstore"
	"github.com/netreap/netreap/pkg/flow"
	"github.com/netreap/netreap/pkg/flow/record"
	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/store"
)

const (
	// lookInterval is how often the recorder is asked for news, and planInterval how often the kvstore is asked for room.
	lookInterval = 250 * time.Millisecond
	planInterval = time.Minute
	// lastWriteTimeout is how long an operator that stops tries to store what it has.
	lastWriteTimeout = 2 * time.Second
)

var errCrowded = errors.New("the kvstore is over half of its quota")

// keepStored writes the records whenever they are due, until ctx ends. If life has ended too, the operator is stopping, and it writes once more.
func (f *Flows) keepStored(life, ctx context.Context, stores kvstore.Connection, health cell.Health) error {
	err := f.storeAsDue(ctx, stores, health)
	switch {
	case life.Err() != nil && err == nil:
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastWriteTimeout)
		defer cancel()
		return f.write(ctx, stores)
	case ctx.Err() != nil:
	case errors.Is(err, errCrowded):
		f.setProblem(fromStore, problem{"it stores no records, since " + errCrowded.Error(), "give etcd --auto-compaction-retention, or a larger --quota-backend-bytes"})
	case errors.Is(err, store.ErrDenied):
		f.setProblem(fromStore, problem{"it may not use " + stores.Cluster.Flows(), "grant the rights in nomad/acl again"})
	case err != nil:
		f.setProblem(fromStore, problem{"it cannot store its records", "see the operator's log"})
	}
	return err
}

func (f *Flows) storeAsDue(ctx context.Context, stores kvstore.Connection, health cell.Health) error {
	began, _, err := f.began.Await(ctx)
	if err != nil {
		return err
	}
	if !f.awaitEndpoints(ctx) {
		return nil
	}
	if err := f.load(ctx, stores, began); err != nil {
		return err
	}
	var planned time.Time
	for due := false; pause.For(ctx, lookInterval); {
		if time.Since(planned) >= planInterval {
			if err := f.plan(ctx, stores); err != nil {
				return err
			}
			planned = time.Now()
		}
		if f.with(func(r *record.Recorder) { due = f.pace.Due(r.News(), time.Now()) }); due {
			if err := f.write(ctx, stores); err != nil {
				return err
			}
			f.setProblem(fromStore, problem{})
			health.OK("Stored")
		}
	}
	return nil
}

// load comes before the first write, which would otherwise replace an earlier operator's records.
func (f *Flows) load(ctx context.Context, stores kvstore.Connection, began time.Time) error {
	if f.loaded {
		// The last write may have failed, or have gone to another kvstore.
		f.with(func(r *record.Recorder) { r.Tell(record.Kinds) })
		return nil
	}
	entry, err := stores.KV.Get(ctx, flow.Keys(stores.Cluster).Nodes()+stores.NodeName)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return fmt.Errorf("reading the node's records: %w", err)
	}
	var stored flow.Node
	if err == nil {
		if stored, err = flow.Decode(entry.Value); err != nil {
			f.in.Log.Warn("Starting the node's records afresh", "error", err)
		}
	}
	f.with(func(r *record.Recorder) {
		if err == nil {
			r.Load(stored)
		}
		// A new node, with no workloads yet, has missed nothing.
		if err == nil || f.in.Endpoints.NumObjects(f.in.DB.ReadTxn()) > 0 {
			r.Gap(flow.Gap{From: stored.Written, To: began, Cause: flow.NotRecording})
		}
	})
	f.loaded = true
	return nil
}

// plan reads the node's share of the kvstore. It fails while the kvstore is over half full, to leave the rest to policies and identities.
func (f *Flows) plan(ctx context.Context, stores kvstore.Connection) error {
	plan, err := flow.ReadPlan(ctx, stores.KV, flow.Keys(stores.Cluster))
	if err != nil {
		return err
	}
	f.with(func(*record.Recorder) { f.pace.Plan = plan })
	if sized, has := stores.KV.(store.Sized); has {
		// Some releases of etcd tell only an administrator. The share is then the only bound.
		if used, quota, err := sized.Usage(ctx); err == nil && used > quota/2 {
			return errCrowded
		}
	}
	return nil
}

func (f *Flows) write(ctx context.Context, stores kvstore.Connection) error {
	var value []byte
	var news record.News
	f.with(func(r *record.Recorder) {
		if !f.heard.IsZero() {
			r.Gap(flow.Gap{From: f.heard, To: time.Now(), Cause: flow.NotRecording})
		}
		size, _ := f.pace.Plan.Share()
		news = r.News()
		value = r.Fit(size, time.Now())
	})
	err := stores.KV.Commit(ctx, nil, []store.Op{{Key: flow.Keys(stores.Cluster).Nodes() + stores.NodeName, Value: value}})
	if err != nil {
		f.with(func(r *record.Recorder) { r.Tell(news) })
		return fmt.Errorf("storing the node's records: %w", err)
	}
	f.with(func(*record.Recorder) { f.pace.Wrote(news, len(value), time.Now()) })
	f.writes.Add(1)
	f.size.Store(int64(len(value)))
	return nil
}
