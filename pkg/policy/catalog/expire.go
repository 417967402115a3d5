package catalog

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/netreap/netreap/pkg/history"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/store"
)

// What one run spends on old histories follows the number of policies that it
// creates or deletes, so that they are cleared out faster than they come.
const (
	// A history's name is a hash, whose first digit puts it in one of 16 parts of the folder.
	parts            = "0123456789abcdef"
	partsPerEdit     = 4
	historiesPerEdit = 4
	leastHistories   = 64
	expiryTimeout    = 10 * time.Second
)

// ExpireHistories looks at a random sample of the store's histories, whatever
// their policies' prefix, and removes those whose policy has long been gone.
// It does nothing after a plan that has neither created nor deleted a policy.
func (p *Policies) ExpireHistories(ctx context.Context, after Plan, now time.Time) error {
	edits := 0
	for _, e := range after.Edits {
		if e.Verb != Updated {
			edits++
		}
	}
	ctx, cancel := context.WithTimeout(ctx, expiryTimeout)
	defer cancel()
	sample, err := p.sampleHistories(ctx, min(len(parts), partsPerEdit*edits), leastHistories+historiesPerEdit*edits)
	if err == nil {
		err = inParallel(ctx, len(sample), func(i int) error { return p.expire(ctx, sample[i], now) })
	}
	if errors.Is(err, store.ErrDenied) || ctx.Err() != nil {
		// The rest is for another run.
		return nil
	}
	return err
}

func (p *Policies) sampleHistories(ctx context.Context, mostParts, most int) ([]store.Entry, error) {
	var sample []store.Entry
	for _, part := range rand.Perm(len(parts))[:mostParts] {
		entries, _, err := p.Store.List(ctx, keys.Histories+parts[part:part+1])
		if err != nil {
			return nil, err
		}
		rand.Shuffle(len(entries), func(i, j int) { entries[i], entries[j] = entries[j], entries[i] })
		if sample = append(sample, entries...); len(sample) >= most {
			return sample[:most], nil
		}
	}
	return sample, nil
}

// expire ages one history, and deletes it if its policy has long been gone. It leaves alone
// a value that is no history, such as the journal of Nomad Variables.
func (p *Policies) expire(ctx context.Context, entry store.Entry, now time.Time) error {
	log, _ := history.Decode(entry.Value)
	key, dormant := log.Dormant(entry.Key, now)
	if !dormant {
		return nil
	}
	_, err := p.Store.Get(ctx, key)
	if errors.Is(err, store.ErrDenied) {
		return nil
	} else if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	next, changed := log.Age(err == nil, now)
	if !changed {
		return nil
	}
	conditions, op := []store.Condition{{Key: entry.Key, Revision: entry.Revision}}, store.Op{Key: entry.Key, Delete: next == nil}
	if next != nil {
		op.Value = new(history.Encoder).Encode(next, p.Store.Limits().Bytes-roomForKeys)
	} else if !p.IsVariables() {
		conditions = append(conditions, store.Condition{Key: key})
	}
	if err := p.Store.Commit(ctx, conditions, []store.Op{op}); !errors.Is(err, store.ErrConflict) {
		return err
	}
	return nil
}
