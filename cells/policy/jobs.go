package policy

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/cilium/hive/cell"

	"github.com/netreap/netreap/cells/kvstore"
	"github.com/netreap/netreap/pkg/policy/jobpolicy"
	"github.com/netreap/netreap/pkg/store"
)

// publishJobs keeps the jobs' own policies that the agent has in the kvstore, for `explain`, `diff` and the page.
// Enforcement does not depend on it.
func (o *ownRules) publishJobs(ctx context.Context, stores kvstore.Connection, health cell.Health) error {
	lease, err := stores.NewLease(ctx)
	if err != nil {
		return err
	}
	defer lease.Close()
	folder, published := stores.Cluster.JobPolicies()+stores.NodeName+"/", map[string][]byte{}
	// One ticker serves all turns of the loop, since every round of the deliverer starts a new turn.
	recheck := time.NewTicker(time.Minute)
	defer recheck.Stop()
	for {
		held, _, changed := o.delivered.Get()
		records := o.records()
		if held.loaded != nil && len(records) > 0 {
			if _, err := held.loaded(ctx); err != nil {
				return err
			}
		}
		wanted := map[string][]byte{}
		for _, record := range records {
			if own, isJobs := jobpolicy.FromRecord(record); isJobs {
				wanted[own.Hash], _ = json.Marshal(own) // Its rules are JSON.
			}
		}
		for hash, value := range wanted {
			if !bytes.Equal(published[hash], value) {
				err = errors.Join(err, lease.Put(ctx, folder+hash, value))
			}
		}
		for hash := range published {
			if wanted[hash] == nil {
				err = errors.Join(err, stores.KV.Commit(ctx, nil, []store.Op{{Key: folder + hash, Delete: true}}))
			}
		}
		if published = wanted; err != nil {
			return fmt.Errorf("publishing the jobs' own policies, without which `explain` has no answer for them: %w", err)
		}
		health.OK(fmt.Sprintf("%d policies", len(published)))
		select {
		case <-changed:
		case <-recheck.C:
			if len(published) == 0 {
				continue
			}
			// A restore or a wipe may have taken them.
			if stored, _, err := stores.KV.List(ctx, folder); err == nil && len(stored) < len(published) {
				clear(published)
			}
		case <-lease.Done():
			return errors.New("the lease of the jobs' own policies has ended")
		case <-ctx.Done():
			return nil
		}
	}
}
