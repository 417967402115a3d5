package housekeeping

import (
	"context"
	"fmt"
	"path"

	"github.com/netreap/netreap/pkg/identities"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/store/etcd"
)

// staleLocks finds the agents' locks that are held, by the same holder, for the whole grace period.
func (c cluster) staleLocks(ctx context.Context) (found sighting, err error) {
	entries, _, err := c.term.List(ctx, identities.Locks)
	if err != nil {
		return found, err
	}
	// In etcd a lock is a folder of keys, of which the oldest holds it and the others wait.
	holders := map[string]store.Entry{}
	for _, entry := range entries {
		lock := entry.Key
		if c.term.Kind() == etcd.Kind {
			lock = path.Dir(entry.Key)
		}
		if holder, ok := holders[lock]; !ok || entry.Revision < holder.Revision {
			holders[lock] = entry
		}
	}
	for _, entry := range holders {
		found.dead = append(found.dead, c.deadKey(entry, fmt.Sprintf("unchanged since revision %d, for the whole grace period", entry.Revision)))
	}
	found.total = len(holders)
	return found, nil
}
