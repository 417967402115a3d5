package manage

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/ledger"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/test/servers"
)

// reportOf is the report of a node that has caught up with the prefix "p".
func (s site) reportOf(t *testing.T) report.Node {
	entries, revision, err := s.kvstore.List(t.Context(), "p/")
	require.NoError(t, err)
	sources := []ledger.Source{ledger.PrefixSource("p")}
	book := ledger.New(policy.Newest(), sources, nil)
	book.Apply(report.SourcePrefix, store.Update{Full: true, Entries: entries, Revision: revision})
	source := book.Settled()[report.SourcePrefix]
	source.Store = s.kvstore.Kind()
	return report.Node{Sources: map[string]report.Source{report.SourcePrefix: source}}
}

const nodeReport = "netreap/status/v1/default/node"

func TestAReportFromBeforeARestoreNeverCounts(t *testing.T) {
	server := servers.StartEtcd(t, servers.Options{})
	s := site{kind: "etcd", settings: server.Settings, kvstore: servers.Open(t, server.Settings)}
	restart := func(meanwhile func()) {
		server.Stop()
		meanwhile()
		server.Start()
		require.Eventually(t, func() bool {
			_, err := s.kvstore.Get(t.Context(), "p/0000")
			return err == nil
		}, time.Minute, 10*time.Millisecond)
	}
	apply := func(description string, flags ...string) (string, error) {
		return s.policy(t.Context(), append([]string{"apply", folder(t, 1, description)}, flags...)...)
	}
	_, err := apply("saved")
	require.NoError(t, err)
	backup := filepath.Join(t.TempDir(), "backup")
	restart(func() { require.NoError(t, os.CopyFS(backup, os.DirFS(server.Dir))) })
	for i := range 6 {
		_, err := apply(fmt.Sprint("lost", i))
		require.NoError(t, err)
	}
	stale := s.reportOf(t)
	restart(func() { server.Dir = backup })
	publish(t, s.kvstore, nodeReport, stale)

	// The store's revision reaches the node's, and passes it.
	stores := overview.Stores{KV: s.kvstore, PolicyStore: s.kvstore, Cluster: keys.DefaultCluster, Sources: []ledger.Source{ledger.PrefixSource("p")}}
	for i := range 4 {
		out, err := apply(fmt.Sprint("restored", i), "--wait", "--timeout=50ms")
		require.ErrorIs(t, err, cli.ErrReported, out)
		require.Contains(t, out, "enforced on 0 of 1 nodes")
		cluster, err := stores.Read(t.Context())
		require.NoError(t, err)
		require.Zero(t, cluster.Policies[0].Enforcing)
		publish(t, s.kvstore, "elsewhere", i)
	}
	publish(t, s.kvstore, nodeReport, s.reportOf(t))
	out, err := apply("restored3", "--wait")
	require.NoError(t, err, out)
}
