package housekeeping

import (
	"context"
	"log/slog"
	"time"

	"github.com/cilium/hive/cell"

	"github.com/netreap/netreap/cells/agent"
	"github.com/netreap/netreap/cells/leader"
	"github.com/netreap/netreap/pkg/guard"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/store"
)

// cluster is the leader's housekeeping, for one term.
type cluster struct {
	term   *leader.Term
	config Config
	agent  *agent.Agent
	nomad  *nomad.Client
	log    *slog.Logger
}

func newClusterDuties(config Config, sweeper *Sweeper, a *agent.Agent, client *nomad.Client, log *slog.Logger) leader.Duties {
	during := func(term *leader.Term) cluster {
		return cluster{term: term, config: config, agent: a, nomad: client, log: log}
	}
	duty := func(kind string, look func(cluster, context.Context) (sighting, error)) leader.Duty {
		return leader.Duty{Name: kind, Run: func(ctx context.Context, term *leader.Term, health cell.Health) error {
			return sweeper.run(ctx, collector{
				kind:          kind,
				look:          func(ctx context.Context) (sighting, error) { return look(during(term), ctx) },
				confirmations: guard.Confirmations{Store: term, Cluster: term.Cluster},
				reportHold:    term.ReportHold,
				routine:       kind == kindTombstones,
			}, health)
		}}
	}
	return leader.Duties{List: []leader.Duty{
		duty(kindNodes, cluster.goneNodes),
		duty(kindRanges, cluster.expiredRanges),
		duty(kindIdentities, cluster.unusedIdentities),
		duty(kindLocks, cluster.staleLocks),
		duty(kindConfirmations, cluster.oldConfirmations),
		duty(kindTombstones, cluster.oldTombstones),
		{Name: "drains", Run: func(ctx context.Context, term *leader.Term, health cell.Health) error {
			return during(term).followDrains(ctx, health)
		}},
	}}
}

// deadKey proposes to delete a key, on condition that it is still unchanged then.
func (c cluster) deadKey(entry store.Entry, evidence string) corpse {
	return corpse{
		Item:     guard.Item{Name: entry.Key, Version: entry.Revision},
		evidence: evidence,
		remove: func(ctx context.Context) error {
			return c.term.Commit(ctx, []store.Condition{{Key: entry.Key, Revision: entry.Revision}}, []store.Op{{Key: entry.Key, Delete: true}})
		},
	}
}

// confirmationLife is how long a confirmation is kept, so that a node that was away can still find it.
const confirmationLife = 24 * time.Hour

// oldConfirmations finds the keys that `netreap confirm` wrote and nobody needs any more.
func (c cluster) oldConfirmations(ctx context.Context) (found sighting, err error) {
	entries, _, err := c.term.List(ctx, c.term.Cluster.Confirmations())
	for _, entry := range entries {
		if given, err := time.Parse(time.RFC3339, string(entry.Value)); err == nil && time.Since(given) > confirmationLife {
			found.dead = append(found.dead, c.deadKey(entry, "given at "+string(entry.Value)))
		}
	}
	found.total = len(entries)
	return found, err
}
