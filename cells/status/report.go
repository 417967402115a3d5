package status

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/cilium/hive/cell"
	"github.com/cilium/hive/job"

	"github.com/netreap/netreap/cells/agent"
	"github.com/netreap/netreap/cells/internal/loop"
	"github.com/netreap/netreap/cells/kvstore"
	"github.com/netreap/netreap/cells/nomad"
	"github.com/netreap/netreap/cells/role"
	"github.com/netreap/netreap/pkg/latest"
	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/version"
)

// recheckInterval is how soon the report is written again after a restore or a wipe of the kvstore.
const recheckInterval = time.Minute

// Report is this node's report. Its key is leased, so it is also the node's sign of life.
type Report struct {
	latest.Value[report.Node]
	// Registered is when the node's registration in the kvstore was created.
	Registered latest.Value[time.Time]

	agent *agent.Agent
	node  *nomad.Node
	log   *slog.Logger

	faultsMu sync.Mutex
	// faults are by the check that found them.
	faults map[string][]report.Fault
}

func newReport(role role.Role, a *agent.Agent, node *nomad.Node, stores *kvstore.Stores, log *slog.Logger, jobs job.Group) *Report {
	r := &Report{agent: a, node: node, log: log, faults: map[string][]report.Fault{}}
	r.Set(report.Node{Version: version.String()})
	if role.Node {
		jobs.Add(loop.Job("publish", log, func(ctx context.Context, health cell.Health) error {
			return stores.Follow(ctx, func(ctx context.Context, stores kvstore.Connection) error {
				return r.publish(ctx, stores, health)
			})
		}))
	}
	return r
}

// Hold publishes the held removals of one kind, or with nil that there are none.
func (r *Report) Hold(kind string, hold *report.Hold) {
	r.Update(func(n *report.Node) { n.Holds = report.WithHold(n.Holds, kind, hold) })
}

// Current is the report as it would be published now.
func (r *Report) Current() report.Node {
	current, _, _ := r.Get()
	run, _, _ := r.agent.Get()
	current.Name, current.Agent = run.NodeName, run.Version
	current.NomadID, _, _ = r.node.ID.Get()
	return current.WithFaults(r.Faults())
}

func (r *Report) publish(ctx context.Context, stores kvstore.Connection, health cell.Health) error {
	// Only the lease is checked for a full etcd. That is enough: a failed write ends this function, and a full etcd refuses the retry's lease too.
	lease, err := stores.NewLease(ctx)
	r.NoteWrite(err)
	if err != nil {
		return fmt.Errorf("starting the node's lease: %w", err)
	}
	defer lease.Close()

	key := stores.Cluster.Reports() + stores.NodeName
	recheck := time.NewTicker(recheckInterval)
	defer recheck.Stop()
	var published []byte
	var registered report.Registration
	for {
		_, _, changed := r.Get()
		_, _, identified := r.node.ID.Get()
		_, _, located := r.node.Region.Get()
		value, err := json.Marshal(r.Current())
		if err != nil {
			return err
		}
		if !bytes.Equal(value, published) {
			if err := lease.Put(ctx, key, value); err != nil {
				return fmt.Errorf("publishing the node's report: %w", err)
			}
			published = value
		}
		if registered, err = r.register(ctx, stores, registered); err != nil {
			return fmt.Errorf("registering the node: %w", err)
		}
		health.OK("Published")

		pause.For(ctx, report.ShortestGap)
		select {
		case <-ctx.Done():
			return nil
		case <-lease.Done():
			return errors.New("the node's lease has ended")
		case <-changed:
			pause.For(ctx, report.Delay())
		case <-identified:
		case <-located:
		case <-recheck.C:
			if entry, err := stores.KV.Get(ctx, key); errors.Is(err, store.ErrNotFound) || (err == nil && !bytes.Equal(entry.Value, published)) {
				published = nil
			}
			if _, err := stores.KV.Get(ctx, stores.Cluster.Nodes()+stores.NodeName); published == nil || errors.Is(err, store.ErrNotFound) {
				registered = report.Registration{}
			}
		}
	}
}

// register marks the node as Nomad's, unless last, which was written before, says so already.
func (r *Report) register(ctx context.Context, stores kvstore.Connection, last report.Registration) (report.Registration, error) {
	id, known, _ := r.node.ID.Get()
	run, _, _ := r.agent.Get()
	region, _, _ := r.node.Region.Get()
	next := report.Registration{NomadID: id, Region: cmp.Or(region, last.Region), ClusterID: run.ClusterID, MaxClusters: run.MaxClusters, Since: last.Since}
	if !known || next == last {
		return last, nil
	}
	key := stores.Cluster.Nodes() + stores.NodeName
	entry, err := stores.KV.Get(ctx, key)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return last, err
	}
	var stored report.Registration
	if json.Unmarshal(entry.Value, &stored) != nil {
		stored.Since = time.Now().UTC()
	}
	if next.Since = stored.Since; region == "" && stored.NomadID == id {
		// Nomad has not named the region yet, so keep the stored one.
		next.Region = stored.Region
	}
	value, err := json.Marshal(next)
	if err == nil {
		err = stores.KV.Commit(ctx, nil, []store.Op{{Key: key, Value: value}})
	}
	if err == nil {
		r.Registered.Set(next.Since)
	}
	return next, err
}
