package registry

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/cilium/hive/cell"

	"github.com/netreap/netreap/pkg/ipam"
	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/service"
	"github.com/netreap/netreap/pkg/service/addresses"
	"github.com/netreap/netreap/pkg/service/publish"
	"github.com/netreap/netreap/pkg/store"
)

// reviewInterval is how often quarantines, and the nodes' ranges, are looked at.
const reviewInterval = time.Minute

func (r *registry) keepAddresses(ctx context.Context, due <-chan struct{}, health cell.Health) error {
	// The first signal says that the watch has listed everything.
	var review <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-due:
		case <-review:
		}
		start := time.Now()
		problem, err := r.reviewAddresses(ctx)
		switch review = time.After(min(reviewInterval, r.quarantine/2)); {
		case errors.Is(err, store.ErrConflict):
			review = time.After(0)
		case err != nil:
			return fmt.Errorf("choosing the addresses of services: %w", err)
		case problem != service.Problem{}:
			health.Degraded("Some services have no address", problem)
		default:
			health.OK("Each service has an address")
		}
		// A review takes longer in a larger cluster. This pause keeps reviews to a fifth of the time.
		pause.For(ctx, 4*time.Since(start))
	}
}

// reviewAddresses reads the addresses afresh, since the watch may not have brought the last review's writes yet.
func (r *registry) reviewAddresses(ctx context.Context) (service.Problem, error) {
	entries, _, err := r.term.List(ctx, r.keys.Addresses())
	if err != nil {
		return service.Problem{}, err
	}
	stored := service.NewState(r.keys)
	stored.Apply(store.Update{Entries: entries})
	cluster := addresses.Cluster{
		CIDR: r.cidr, Stored: map[service.Name]service.Address{}, InUse: map[service.Name]bool{},
		Remembered: r.directory.Address, Quarantine: r.quarantine, Now: time.Now().UTC(),
	}
	for name, record := range stored.Addresses {
		cluster.Stored[name] = record.Value
	}
	if cluster.Taken, err = r.taken(ctx); err != nil {
		return service.Problem{}, err
	}
	r.mu.Lock()
	for name := range r.state.Instances {
		cluster.InUse[name] = true
	}
	maps.DeleteFunc(r.lastPorts, func(name service.Name, _ []uint16) bool {
		return cluster.InUse[name] || !cluster.Stored[name].IdleSince.IsZero()
	})
	cluster.LastPorts = maps.Clone(r.lastPorts)
	r.mu.Unlock()

	plan := addresses.Decide(cluster)
	names := slices.Concat(slices.SortedFunc(maps.Keys(plan.Put), service.Name.Compare), plan.Delete)
	for batch := range slices.Chunk(names, r.term.Limits().Ops/2) {
		var conditions []store.Condition
		var ops []store.Op
		for _, name := range batch {
			record, put := plan.Put[name]
			conditions = append(conditions, store.Condition{Key: r.keys.Address(name), Revision: stored.Addresses[name].Revision})
			ops = append(ops, store.Op{Key: r.keys.Address(name), Value: publish.Encode(record), Delete: !put})
		}
		if err := r.term.Commit(ctx, conditions, ops); err != nil {
			return service.Problem{}, err
		}
	}
	next := service.Range{CIDR: r.cidr, Problem: plan.Problem}
	if next == stored.Range.Value {
		return plan.Problem, nil
	}
	if p := plan.Problem; p != (service.Problem{}) {
		r.log.Error("Some services have no address", "subject", p.Subject, "cause", p.Cause, "remedy", p.Remedy)
	}
	return plan.Problem, r.term.Commit(ctx, nil, []store.Op{{Key: r.keys.Range(), Value: publish.Encode(next)}})
}

// taken returns the ranges and addresses that nodes use, or may claim later, each with a description.
func (r *registry) taken(ctx context.Context) (map[netip.Prefix]string, error) {
	ranges, err := ipam.Read(ctx, r.term, r.term.Cluster)
	if err != nil {
		return nil, err
	}
	taken := map[netip.Prefix]string{}
	r.mu.Lock()
	for node, record := range r.state.Resolvers {
		for _, own := range record.Value.Ranges {
			taken[own] = "an address of node " + node
		}
	}
	r.mu.Unlock()
	for node, used := range ranges.InUse {
		for _, own := range used {
			taken[own] = "the range of node " + node
		}
	}
	for _, pool := range ranges.Pools {
		taken[pool.CIDR] = "the pool of the nodes' ranges"
	}
	return taken, nil
}
