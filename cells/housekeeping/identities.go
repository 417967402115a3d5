package housekeeping

import (
	"context"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/netreap/netreap/pkg/identities"
	"github.com/netreap/netreap/pkg/store"
)

const (
	lockTimeout = 15 * time.Second
	// costlyMeta is how many identities a meta key may add before it is reported.
	costlyMeta = 50
)

// unusedIdentities finds the identities that no agent claims. On the way it warns of meta that makes many.
func (c cluster) unusedIdentities(ctx context.Context) (found sighting, err error) {
	run, _, _ := c.agent.Get()
	config, known, err := c.term.ClusterConfig(ctx, run)
	if err != nil || !known {
		return found, err
	}
	snapshot, err := identities.Read(ctx, c.term, c.term.Kind())
	if err != nil {
		return found, err
	}
	unused, total, err := snapshot.Unused(ctx, config)
	if err != nil {
		return found, err
	}
	found.total = total
	for _, meta := range snapshot.CostlyMeta() {
		if meta.Extra >= costlyMeta {
			c.log.Warn("A meta key makes many identities; leave it out with --labels", "key", meta.Key, "extra_identities", meta.Extra)
		}
	}
	if len(unused) == 0 {
		return found, nil
	}
	use, err := c.identitiesInUse(ctx)
	if err != nil {
		return found, err
	}
	limiter := rate.NewLimiter(rate.Limit(c.config.IdentityGCRate), 1)
	for _, entry := range unused {
		labels := snapshot.Labels(entry)
		body := c.deadKey(entry, "no node uses "+strings.Join(labels, " "))
		var spare bool
		if body.proof, spare = use.Judge(identities.Number(entry), labels); spare {
			found.spared++
			continue
		}
		deleteKey := body.remove
		body.remove = func(ctx context.Context) error {
			if err := limiter.Wait(ctx); err != nil {
				return err
			}
			return c.whileUnused(ctx, entry, deleteKey)
		}
		found.dead = append(found.dead, body)
	}
	return found, nil
}

// whileUnused runs remove under the lock that an agent takes to start using the identity.
func (c cluster) whileUnused(ctx context.Context, identity store.Entry, remove func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	unlock, err := c.term.LockAsAgent(ctx, identities.LockPath(identity))
	if err != nil {
		return err
	}
	defer unlock()
	used, err := identities.InUse(ctx, c.term, identity)
	switch {
	case err != nil:
		return err
	case used:
		return errAlive
	}
	return remove(ctx)
}
