package registry

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/cilium/hive/cell"

	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/service"
	"github.com/netreap/netreap/pkg/service/local"
	"github.com/netreap/netreap/pkg/service/publish"
	"github.com/netreap/netreap/pkg/store"
)

// nodesInterval is the least pause between two looks at the nodes. It grows with what a look costs.
const nodesInterval = time.Second

// member is a node that has published.
type member struct {
	name      string
	published service.Published
	resolver  service.Stored[service.Resolver]
	running   bool
}

func (r *registry) members() (all []member) {
	r.mu.Lock()
	defer r.mu.Unlock()
	names := slices.AppendSeq(slices.Collect(maps.Keys(r.state.Published)), maps.Keys(r.state.Resolvers))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		_, running := r.state.Running[name]
		all = append(all, member{name, r.state.Published[name].Value, r.state.Resolvers[name], running})
	}
	return all
}

func (r *registry) keepNodes(ctx context.Context, due <-chan struct{}, health cell.Health) error {
	var next <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-due:
		case <-next:
		}
		start := time.Now()
		switch err := r.reviewNodes(ctx); {
		case errors.Is(err, store.ErrLeaseLost):
			return err
		case err != nil:
			health.Degraded("Nodes that are down, or have no operator, may keep their instances", err)
		default:
			health.OK("Looked")
		}
		next = time.After(nodesInterval + min(4*time.Since(start), 10*time.Second))
	}
}

// reviewNodes goes on past a node that fails, but asks no more of a region whose Nomad does not answer.
func (r *registry) reviewNodes(ctx context.Context) (failed error) {
	downIn := map[string]map[string]bool{}
	for _, m := range r.members() {
		region := m.published.Region
		down, asked := downIn[region]
		if !asked {
			var err error
			if down, err = r.nomad.DownNodes(ctx, region); err != nil {
				down, failed = nil, err
			}
			downIn[region] = down
		}
		var err error
		switch isDown := down[m.published.NomadID]; {
		case down == nil:
		case isDown && !m.published.Down, !isDown && m.published.Down && m.running:
			err = r.setDown(ctx, m, isDown)
		case !m.running && len(m.published.Services) > 0:
			err = r.retire(ctx, m)
		}
		if !m.running && err == nil {
			err = r.markAway(ctx, m)
		}
		if err != nil && !errors.Is(err, store.ErrConflict) {
			failed = err
		}
	}
	return failed
}

// setDown takes a node's instances away, or lets its operator publish again.
func (r *registry) setDown(ctx context.Context, m member, down bool) error {
	stored, err := publish.Load(ctx, r.term, r.keys, m.name)
	if err != nil || stored.Record.NomadID != m.published.NomadID || stored.Record.Down == down {
		return err
	}
	if down {
		r.log.Warn("Nomad reports a node down, so it loses its instances", "node", m.name, "services", len(stored.Instances))
	}
	return stored.Store(ctx, r.term, service.Published{NomadID: stored.Record.NomadID, Region: stored.Record.Region, Down: down}, nil)
}

// retire withdraws the stopping and ended instances of a node whose operator is away. A drain may end the operator before the workloads.
func (r *registry) retire(ctx context.Context, m member) error {
	stored, err := publish.Load(ctx, r.term, r.keys, m.name)
	if err != nil {
		return err
	}
	allocations, err := r.nomad.AllocationsIn(ctx, stored.Record.Region, stored.Record.NomadID)
	if err != nil {
		return err
	}
	var gone []string
	for _, id := range local.Unlisted(stored.Instances, allocations) {
		if _, err := r.nomad.AllocationIn(ctx, stored.Record.Region, id); errors.Is(err, nomad.ErrNotFound) {
			gone = append(gone, id)
		}
	}
	return stored.Store(ctx, r.term, stored.Record, local.Retire(stored.Instances, allocations, gone), r.stillAway(m))
}

func (r *registry) stillAway(m member) store.Condition {
	return store.Condition{Key: r.keys.Running(m.name)}
}

// markAway has other nodes choose another standby. Once housekeeping has removed the node, its keys go too.
func (r *registry) markAway(ctx context.Context, m member) error {
	key := r.keys.Resolvers() + m.name
	unchanged := []store.Condition{r.stillAway(m), {Key: key, Revision: m.resolver.Revision}}
	if record := m.resolver.Value; m.resolver.Revision != 0 && !record.Away {
		record.Away = true
		return r.term.Commit(ctx, unchanged, []store.Op{{Key: key, Value: publish.Encode(record)}})
	}
	if _, err := r.term.Get(ctx, r.term.Cluster.Nodes()+m.name); !errors.Is(err, store.ErrNotFound) || len(m.published.Services) > 0 {
		return nil
	}
	var ops []store.Op
	for _, key := range []string{key, r.keys.Published(m.name), r.keys.Held(m.name)} {
		ops = append(ops, store.Op{Key: key, Delete: true})
	}
	return r.term.Commit(ctx, unchanged, ops)
}
