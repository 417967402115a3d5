package policy

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cilium/hive/cell"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/cells/kvstore"
	"github.com/netreap/netreap/pkg/policy/jobpolicy"
	"github.com/netreap/netreap/pkg/store"
)

// leasedKeys is a store that has only the keys of one lease, which never ends.
type leasedKeys struct {
	store.Store
	keys sync.Map
}

func (s *leasedKeys) NewLease(context.Context, time.Duration) (store.Lease, error) {
	return endlessLease{keys: &s.keys}, nil
}

func (s *leasedKeys) List(context.Context, string) ([]store.Entry, uint64, error) {
	return s.entries(), 1, nil
}

func (s *leasedKeys) entries() (all []store.Entry) {
	for key := range s.keys.Range {
		all = append(all, store.Entry{Key: key.(string)})
	}
	return all
}

type endlessLease struct {
	store.Lease
	keys *sync.Map
}

func (l endlessLease) Put(_ context.Context, key string, value []byte) error {
	l.keys.Store(key, value)
	return nil
}

func (endlessLease) Done() <-chan struct{} { return nil }

func (endlessLease) Close() {}

func TestAJobsPolicyIsPublishedAgainAfterItsKeyIsLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		record := jobpolicy.Policy{Group: "shop/web/main", Hash: "1a2b3c4d", Rules: []byte("[]")}.Record()
		delivered := deliveredOwn{rules: map[string][]byte{record.ID: record.Rules}}
		own, kv := &ownRules{}, &leasedKeys{}
		own.delivered.Set(delivered)
		health, _ := cell.NewSimpleHealth()
		go func() { assert.NoError(t, own.publishJobs(t.Context(), kvstore.Connection{KV: kv}, health)) }()
		synctest.Wait()
		require.Len(t, kv.entries(), 1)

		kv.keys.Clear()
		// The deliverer makes a round at each recheck, even if nothing has changed.
		for range 2 * time.Minute / recheckInterval {
			time.Sleep(recheckInterval)
			own.delivered.Set(delivered)
		}
		synctest.Wait()
		require.Len(t, kv.entries(), 1)
	})
}
