package sim_test

import (
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/history"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/policy/change"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/store/variables"
	"github.com/netreap/netreap/test/servers"
)

// startLeader runs an operator that mirrors the variables of the Nomad at address.
func (s *site) startLeader(address string, args ...string) {
	leader := s.Command(s.binary, append(args, "--role=cluster", "--nomad-variables", "--cluster-name=simulated", "--kvstore=etcd", "--kvstore-opts=etcd.address="+s.etcd.URL)...)
	leader.Env = append(leader.Env, "NOMAD_ADDR="+address)
	require.NoError(s.t, leader.Start())
	s.t.Cleanup(func() { _, _ = leader.Process.Kill(), leader.Wait() })
}

func (s *site) awaitKeys(prefix string, want ...string) {
	s.t.Helper()
	s.eventually(func(c *assert.CollectT) {
		entries, _, err := s.kv.List(s.t.Context(), prefix)
		require.NoError(c, err)
		var got []string
		for _, entry := range entries {
			got = append(got, entry.Key[len(prefix):])
		}
		require.Equal(c, want, got)
	})
}

func TestInvariant13TheLeaderMirrorsAroundADeadChange(t *testing.T) {
	t.Parallel()
	s, nomad, ctx := newSite(t, 20), servers.Nomad(t), t.Context()
	folder := change.Folder{Store: variables.New(nomad.Client, "default"), Prefix: keys.Folder(keys.Policies), MaxBytes: 64 << 10, Variables: true}
	put := func(name string) { require.NoError(t, folder.Store.Commit(ctx, nil, []store.Op{putOp(name, "[]")})) }
	s.startLeader(nomad.Address)
	s.awaitKeys(cluster.Mirror(), ".complete")

	id, err := folder.Begin(ctx, "ann", []change.Write{change.Put("first", []byte("[]")), change.Put("second", []byte("[]"))})
	require.NoError(t, err)
	put("first")
	put("unrelated")
	s.awaitKeys(cluster.Mirror()+"default/", "unrelated")
	put("second")
	require.NoError(t, folder.End(ctx, id, nil))
	s.awaitKeys(cluster.Mirror()+"default/", "first", "second", "unrelated")
}

func TestAFailedReadOfTheHistoryLosesNoTombstone(t *testing.T) {
	t.Parallel()
	s, nomad, ctx := newSite(t, 20), servers.Nomad(t), t.Context()
	web, stored := putOp("web", "[]"), variables.New(nomad.Client, "default")
	address, err := url.Parse(nomad.Address)
	require.NoError(t, err)
	var failed atomic.Bool
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/var/"+keys.History(web.Key) && !failed.Swap(true) {
			http.Error(w, "No cluster leader", http.StatusInternalServerError)
			return
		}
		httputil.NewSingleHostReverseProxy(address).ServeHTTP(w, r)
	}))
	t.Cleanup(proxy.Close)
	require.NoError(t, stored.Commit(ctx, nil, []store.Op{web}))
	s.startLeader(proxy.URL)
	s.awaitKeys(cluster.Mirror()+"default/", "web")

	require.NoError(t, stored.Commit(ctx, nil, []store.Op{history.Tombstone(web.Key, math.MaxUint32)}))
	require.NoError(t, stored.Commit(ctx, nil, []store.Op{deleteOp("web")}))
	s.awaitKeys(cluster.Mirror() + "default/")
	require.True(t, failed.Load())
	_, err = s.kv.Get(ctx, keys.History(cluster.Mirror()+"default/web"))
	require.NoError(t, err, "the tombstone")
}

func TestOldTombstonesGoWithoutAHold(t *testing.T) {
	t.Parallel()
	s := newSite(t, 20)
	aged := func(name string, days int) store.Op {
		log := history.Log{}.Add(history.Version{Action: history.Delete, Deleted: 7, Time: time.Now().AddDate(0, 0, -days)})
		return store.Op{Key: cluster.Tombstones() + name, Value: new(history.Encoder).Encode(log, math.MaxInt)}
	}
	ops := []store.Op{aged("recent", 29), {Key: cluster.Tombstones() + "undated", Value: history.Tombstone("", 7).Value}}
	for i := range 50 {
		ops = append(ops, aged(fmt.Sprint("old", i), 31))
	}
	s.commit(ops...)
	s.startLeader(servers.Nomad(t).Address, "--gc-interval=100ms", "--gc-grace=100ms")
	s.awaitKeys(cluster.Tombstones(), "recent", "undated")

	entry, err := s.kv.Get(t.Context(), cluster.Tombstones()+"undated")
	require.NoError(t, err)
	log, err := history.Decode(entry.Value)
	require.NoError(t, err)
	require.NotZero(t, log[0].Time)
}
