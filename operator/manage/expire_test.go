package manage

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/history"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/store/variables"
)

func TestHistoriesOfDeletedPoliciesExpire(t *testing.T) {
	eachSite(t, func(t *testing.T, s site) {
		ctx, policies, dir := t.Context(), &Policies{Store: s.policies, Prefix: "p/"}, folder(t, 4, "")
		raw := func(op store.Op) { require.NoError(t, s.policies.Commit(ctx, nil, []store.Op{op})) }
		// Four new policies pay for a look at the whole folder.
		thorough := planOf(t, policies, dir, false)
		s.must(t, "apply", dir)
		s.must(t, "apply", dir, "-p", "q")
		s.must(t, "delete", "0000")
		s.must(t, "delete", "0000", "0001", "-p", "q")
		raw(store.Op{Key: "q/0001", Value: []byte("[]")})
		raw(store.Op{Key: "p/0002", Delete: true})
		raw(store.Op{Key: "p/0003", Delete: true})
		unnamed := history.Log{}.Add(history.Version{Action: history.Delete})
		raw(store.Op{Key: keys.History("r/unnamed"), Value: new(history.Encoder).Encode(unnamed, 1<<10)})

		all := []string{"p/0000", "p/0001", "p/0002", "p/0003", "q/0000", "q/0001", "q/0002", "r/unnamed"}
		if s.kind == variables.Kind {
			all = append(all, "p/", "q/")
		}
		goneAfter := func(days int) []string {
			require.NoError(t, policies.ExpireHistories(ctx, thorough, time.Now().AddDate(0, 0, days)))
			return slices.DeleteFunc(slices.Clone(all), func(key string) bool {
				_, err := s.policies.Get(ctx, keys.History(key))
				return !errors.Is(err, store.ErrNotFound)
			})
		}
		require.Empty(t, goneAfter(29))
		require.Equal(t, []string{"p/0000", "q/0000"}, goneAfter(31))
		raw(store.Op{Key: "p/0003", Value: []byte("[]")})
		require.Equal(t, []string{"p/0000", "q/0000"}, goneAfter(60))
		require.Equal(t, []string{"p/0000", "p/0002", "q/0000"}, goneAfter(62))
		raw(store.Op{Key: "p/0003", Delete: true})
		require.Equal(t, []string{"p/0000", "p/0002", "q/0000"}, goneAfter(63))
	})
}

func TestAWritingCommandClearsOutOldHistories(t *testing.T) {
	s, dir := newSite(t, "etcd"), folder(t, 4, "")
	key := keys.History("p/gone")
	log := `[{"number": 1, "action": "delete", "time": "2020-01-01T00:00:00Z", "key": "p/gone"}]`
	var old history.Log
	require.NoError(t, json.Unmarshal([]byte(log), &old))
	require.NoError(t, s.kvstore.Commit(t.Context(), nil, []store.Op{{Key: key, Value: new(history.Encoder).Encode(old, 1<<10)}}))
	for _, dryRun := range []bool{true, false} {
		_, err := s.policy(t.Context(), "apply", dir, fmt.Sprint("--dry-run=", dryRun))
		require.NoError(t, err)
		_, err = s.kvstore.Get(t.Context(), key)
		require.Equal(t, dryRun, err == nil)
	}
}
