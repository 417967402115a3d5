package endpoints

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/cilium/hive/cell"
	"github.com/cilium/hive/job"
	"github.com/cilium/statedb"
	"github.com/cilium/statedb/reconciler"
	"github.com/fsnotify/fsnotify"

	"github.com/netreap/netreap/cells/agent"
	"github.com/netreap/netreap/cells/internal/loop"
	"github.com/netreap/netreap/cells/nomad"
	"github.com/netreap/netreap/cells/role"
	"github.com/netreap/netreap/cells/status"
	agentapi "github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/workload"
)

const (
	resyncInterval = 15 * time.Second
	// blindInterval replaces resyncInterval where the state directory cannot be watched.
	// It is no shorter because the agent's rate limit for listing endpoints starts at one a second.
	blindInterval = time.Second
)

// watcher fills the table. The agent has no stream of endpoints, but it makes
// a directory for each, named by its ID, in its state directory.
type watcher struct {
	cell.In

	Config      Config
	Report      *status.Report
	Role        role.Role
	Agent       *agent.Agent
	Client      *agentapi.Client
	Node        *nomad.Node
	DB          *statedb.DB
	Table       statedb.RWTable[*Endpoint]
	Allocations statedb.Table[*nomad.Allocation]
	InUse       *inUse
	Listed      *listed
	Log         *slog.Logger
	Jobs        job.Group
}

func registerWatcher(w watcher) {
	if w.Role.Node {
		w.Jobs.Add(loop.Job("watch", w.Log, func(ctx context.Context, health cell.Health) error {
			// Each run of the agent is a fresh start: its label filter may have changed.
			return w.Agent.Follow(ctx, func(ctx context.Context, run agent.Run) error {
				w.Report.Update(func(n *report.Node) {
					n.Labelling = report.Labelling{
						ShareRuns: w.Config.ShareRunIdentity, Patterns: run.Labels, File: run.LabelPrefixFile != "", Services: !run.Features.NoServices,
						JobPolicies: run.JobPolicies,
					}
				})
				return loop.Retry(ctx, w.Log, health, w.watch)
			})
		}))
	}
}

func (w watcher) watch(ctx context.Context, health cell.Health) error {
	defer w.InUse.withdraw()
	interval := resyncInterval
	var events <-chan fsnotify.Event
	var overflows <-chan error
	notifier, err := fsnotify.NewBufferedWatcher(1024)
	if err == nil {
		defer func() { _ = notifier.Close() }()
		events, overflows = notifier.Events, notifier.Errors
		err = notifier.Add(w.Client.StateDir())
	}
	if err != nil {
		w.Log.Warn("Cannot watch the agent's state directory, so endpoints are polled; mount its whole run directory", "path", w.Client.StateDir(), "error", err)
		interval = blindInterval
	}
	resync := time.NewTicker(interval)
	defer resync.Stop()

	_, allocationsChanged := w.Allocations.AllWatch(w.DB.ReadTxn())
	for err = w.list(ctx, true); err == nil; {
		health.OK("Watching")
		select {
		case <-ctx.Done():
			return nil
		case event := <-events:
			err = w.notice(ctx, event)
		case <-allocationsChanged:
			_, allocationsChanged = w.Allocations.AllWatch(w.DB.ReadTxn())
			err = w.noticeMeta(ctx)
		case <-overflows:
			err = w.list(ctx, false)
		case <-resync.C:
			err = w.list(ctx, false)
		}
	}
	return fmt.Errorf("following the agent's endpoints: %w", err)
}

func (w watcher) notice(ctx context.Context, event fsnotify.Event) error {
	number, err := strconv.ParseUint(filepath.Base(event.Name), 10, 16)
	if err != nil || !event.Has(fsnotify.Create|fsnotify.Remove) {
		return nil
	}
	id := uint16(number)
	if _, _, known := w.Table.Get(w.DB.ReadTxn(), byID.Query(id)); known && event.Has(fsnotify.Create) {
		// The agent swaps the directory at each regeneration.
		return nil
	}
	return w.refresh(ctx, id)
}

// noticeMeta has each endpoint labelled again whose allocation's meta has changed.
func (w watcher) noticeMeta(ctx context.Context) error {
	for row := range w.Table.All(w.DB.ReadTxn()) {
		if row.metaChanges != w.Node.MetaChanges(row.ContainerID) {
			if err := w.refresh(ctx, row.ID); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w watcher) refresh(ctx context.Context, id uint16) error {
	endpoint, err := w.Client.Endpoint(ctx, id)
	if err != nil && !agentapi.IsNotFound(err) {
		return err
	}
	if err != nil || endpoint.Leaving() {
		w.InUse.release(id)
	}
	endpoint.ID = id
	txn := w.DB.WriteTxn(w.Table)
	defer txn.Commit()
	return w.record(txn, endpoint, false)
}

func (w watcher) list(ctx context.Context, recheckAll bool) error {
	endpoints, err := w.Client.RestoredEndpoints(ctx)
	if err != nil {
		return err
	}
	w.InUse.replace(endpoints)
	txn := w.DB.WriteTxn(w.Table)
	defer txn.Commit()
	ids, allocations := map[uint16]bool{}, map[string]bool{}
	for _, endpoint := range endpoints {
		ids[endpoint.ID], allocations[endpoint.ContainerID] = true, true
		if err := w.record(txn, endpoint, recheckAll); err != nil {
			return err
		}
	}
	for row := range w.Table.All(txn) {
		if !ids[row.ID] {
			if _, _, err := w.Table.Delete(txn, row); err != nil {
				return err
			}
		}
	}
	w.Listed.done(txn)
	w.Node.Retain(func(id string) bool { return allocations[id] })
	return nil
}

func (w watcher) record(txn statedb.WriteTxn, endpoint agentapi.Endpoint, recheck bool) (err error) {
	row := &Endpoint{Endpoint: endpoint, Status: reconciler.StatusPending(), metaChanges: w.Node.MetaChanges(endpoint.ContainerID)}
	old, _, known := w.Table.Get(txn, byID.Query(endpoint.ID))
	switch {
	case !workload.IsAllocationID(endpoint.ContainerID) || endpoint.Leaving():
		_, _, err = w.Table.Delete(txn, row)
	case recheck || !known || old.ContainerID != endpoint.ContainerID || old.metaChanges != row.metaChanges || !slices.Equal(old.Labels, endpoint.Labels):
		_, _, err = w.Table.Insert(txn, row)
	}
	return err
}
