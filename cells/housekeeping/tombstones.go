package housekeeping

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/netreap/netreap/pkg/policy/mirror"
	"github.com/netreap/netreap/pkg/store"
)

// oldTombstones finds the notes of deleted variables that no node needs any more.
// On the way it dates those that carry no time.
func (c cluster) oldTombstones(ctx context.Context) (found sighting, err error) {
	entries, _, err := c.term.List(ctx, c.term.Cluster.Tombstones())
	if err != nil {
		return found, err
	}
	expired, dated := mirror.AgeTombstones(entries, time.Now())
	if c.config.GCDryRun {
		dated = nil
	}
	for _, entry := range dated {
		err := c.term.Commit(ctx, []store.Condition{{Key: entry.Key, Revision: entry.Revision}}, []store.Op{{Key: entry.Key, Value: entry.Value}})
		if err != nil && !errors.Is(err, store.ErrConflict) {
			return found, fmt.Errorf("dating a tombstone: %w", err)
		}
	}
	for _, entry := range expired {
		found.dead = append(found.dead, c.deadKey(entry, fmt.Sprintf("its variable was deleted more than %d days ago", mirror.TombstoneLife/(24*time.Hour))))
	}
	found.total = len(entries)
	return found, nil
}
