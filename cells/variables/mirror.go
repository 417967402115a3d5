package variables

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/cilium/hive/cell"

	"github.com/netreap/netreap/cells/leader"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/policy/change"
	"github.com/netreap/netreap/pkg/policy/mirror"
	"github.com/netreap/netreap/pkg/store"
)

const (
	// listWait bounds how long a change of ACLs, or a wiped mirror, goes unnoticed.
	listWait = 15 * time.Second
	// shortestGap is the least pause between two lists, since any variable's change wakes the watch.
	shortestGap = 100 * time.Millisecond
)

// target is the kvstore, as the leader may write it.
type target struct {
	change.Store
	cluster keys.Cluster
	limits  store.Limits
}

// copier keeps the mirror up to date, one round at a time.
type copier struct {
	reader         *reader
	adminNamespace string
	log            *slog.Logger
	notices        notices
	progress       mirror.Progress
}

func newCopier(client *nomad.Client, adminNamespace string, log *slog.Logger) *copier {
	return &copier{reader: &reader{nomad: client, journals: map[string]journal{}}, adminNamespace: adminNamespace, log: log, notices: notices{log: log}}
}

func (c *copier) run(ctx context.Context, term *leader.Term, health cell.Health) error {
	to := target{Store: term, cluster: term.Cluster, limits: term.Limits()}
	if err := c.claimRegion(ctx, to); err != nil {
		return err
	}
	for after, wait := uint64(0), listWait; pause.For(ctx, shortestGap); {
		listed, index, err := c.reader.nomad.Variables(ctx, keys.Folder(keys.Policies), after, wait)
		if err != nil {
			return err
		}
		plan, err := c.sync(ctx, to, listed, index, time.Now())
		if err != nil {
			return err
		}
		health.OK(fmt.Sprintf("%d variables, %d waiting", len(listed), len(plan.Waiting)))
		after, wait = index, listWait
		if !plan.Recheck.IsZero() {
			wait = max(time.Until(plan.Recheck), time.Millisecond)
		}
	}
	return nil
}

// claimRegion records which region's variables are mirrored, and fails for a leader in another region.
// That leader sees other variables, and would take the mirrored ones for deleted.
func (c *copier) claimRegion(ctx context.Context, to target) error {
	own, err := c.reader.nomad.Region(ctx)
	if err != nil {
		return err
	}
	key := to.cluster.MirrorRegion()
	switch claimed, err := to.Get(ctx, key); {
	case errors.Is(err, store.ErrNotFound):
		return to.Commit(ctx, []store.Condition{{Key: key}}, []store.Op{{Key: key, Value: []byte(own)}})
	case err == nil && string(claimed.Value) != own:
		return fmt.Errorf("the mirror has the variables of region %q and stays as it is, since this leader is in %q: give the operators here --role node, or delete the key %s to mirror this region's",
			claimed.Value, own, key)
	default:
		return err
	}
}

// sync is one round, for the variables that Nomad listed at index.
func (c *copier) sync(ctx context.Context, to target, listed []nomad.Variable, index uint64, now time.Time) (mirror.Plan, error) {
	entries, _, err := to.List(ctx, to.cluster.Mirror())
	if err != nil {
		return mirror.Plan{}, fmt.Errorf("listing the mirror: %w", err)
	}
	round := mirror.Compare(to.cluster, listed, index, entries)
	if !round.Complete && len(listed) == 0 {
		// A token with no rights lists nothing, and the nodes would take that for a full set.
		if _, err := c.reader.nomad.Variable(ctx, c.adminNamespace, keys.Folder(keys.Policies)+"-"); err != nil && !errors.Is(err, nomad.ErrNotFound) {
			return mirror.Plan{}, fmt.Errorf("the token needs list and read on the variables %s/*: %w", keys.Policies, err)
		}
	}
	unread := c.reader.read(ctx, round)
	plan := mirror.Decide(round, c.progress, now)
	c.progress = plan.Progress
	c.notices.update(round, plan, c.reader.journals)

	if err := c.write(ctx, to, round, plan); err != nil || unread != nil || round.Complete {
		return plan, errors.Join(err, unread)
	}
	if plan.Complete {
		return plan, to.Commit(ctx, nil, []store.Op{{Key: to.cluster.MirrorComplete(), Value: []byte("true")}})
	}
	if plan.Recheck.IsZero() && !plan.Outdated {
		return plan, errors.New("the mirror cannot be complete until the token may read every variable that it lists, and every change has ended: see the leader's log")
	}
	return plan, nil
}

// write makes the plan's writes one change: a single transaction, or several under the mirror's journal.
// It leaves the limit on removals to the nodes, which apply it to every source alike.
func (c *copier) write(ctx context.Context, to target, round mirror.Round, plan mirror.Plan) (err error) {
	transactions := mirror.Transactions(to.cluster, plan.Writes, to.limits, time.Now())
	folder := change.Folder{Store: to, Prefix: to.cluster.Mirror(), MaxBytes: to.limits.Bytes}
	var id string
	// What completes an unfinished change must not reach the nodes ahead of the rest of it.
	if len(transactions) > 1 || len(transactions) == 1 && len(round.Unfinished.Open) > 0 {
		writes := make([]change.Write, len(plan.Writes))
		for i, w := range plan.Writes {
			writes[i] = w.InJournal()
		}
		if id, err = folder.Begin(ctx, "the mirror of Nomad Variables", writes); err != nil {
			return err
		}
	}
	for _, ops := range transactions {
		if err := to.Commit(ctx, nil, ops); err != nil {
			return fmt.Errorf("writing the mirror: %w", err)
		}
		for _, op := range ops {
			if op.Delete {
				c.log.Info("Removing a variable from the mirror", "key", op.Key, "evidence", "Nomad's leader says that its policy does not exist")
			}
		}
	}
	switch {
	case plan.Finish:
		return folder.EndAll(ctx)
	case id != "":
		return folder.End(ctx, id, nil)
	default:
		return nil
	}
}
