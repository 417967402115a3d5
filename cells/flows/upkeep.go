package flows

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/cilium/hive/cell"

	"github.com/netreap/netreap/cells/features"
	"github.com/netreap/netreap/cells/leader"
	"github.com/netreap/netreap/pkg/flow"
	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/store"
)

// upkeepInterval is long, since a round reads every node's records.
const upkeepInterval = 30 * time.Minute

func newDuty(on features.Config) leader.Duties {
	if !on.Flows {
		return leader.Duties{}
	}
	return leader.Duties{List: []leader.Duty{{Name: "flows", Run: func(ctx context.Context, term *leader.Term, health cell.Health) error {
		for {
			if err := upkeep(ctx, term); err != nil {
				return err
			}
			if health.OK("Shared out"); !pause.For(ctx, upkeepInterval) {
				return nil
			}
		}
	}}}}
}

// upkeep shares the kvstore out among the nodes, and removes the records that no node is left to expire.
func upkeep(ctx context.Context, term *leader.Term) error {
	k := flow.Keys(term.Cluster)
	plan, errPlan := flow.ReadPlan(ctx, term, k)
	stored, _, errStored := term.List(ctx, k.Nodes())
	registered, _, errRegistered := term.List(ctx, term.Cluster.Nodes())
	if err := errors.Join(errPlan, errStored, errRegistered); err != nil {
		return err
	}
	present := map[string]bool{}
	for _, entry := range registered {
		present[strings.TrimPrefix(entry.Key, term.Cluster.Nodes())] = true
	}
	var departed []flow.Departed
	for _, entry := range stored {
		if !present[strings.TrimPrefix(entry.Key, k.Nodes())] {
			node, _ := flow.Decode(entry.Value) // What nobody can read or replace counts as expired.
			departed = append(departed, flow.Departed{Key: entry.Key, Revision: entry.Revision, Size: len(entry.Value), Written: node.Written})
		}
	}
	next, remove := flow.Upkeep(plan, len(present), departed, time.Now())
	value, err := json.Marshal(next)
	if err == nil {
		err = term.Ensure(ctx, k.Plan(), value)
	}
	for _, d := range remove {
		if err == nil || errors.Is(err, store.ErrConflict) {
			err = term.Commit(ctx, []store.Condition{{Key: d.Key, Revision: d.Revision}}, []store.Op{{Key: d.Key, Delete: true}})
		}
	}
	return err
}
