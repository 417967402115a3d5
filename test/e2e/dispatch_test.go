//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/test/lab"
)

// TestDispatches gives each of many short runs an identity of its own, and wants housekeeping to remove them all with no `netreap confirm`.
func TestDispatches(t *testing.T) {
	const variable = "NETREAP_E2E_DISPATCHES"
	runs, err := strconv.Atoi(cmp.Or(os.Getenv(variable), "500"))
	require.True(t, err == nil && runs > 0, "%s must be a whole number above 0", variable)

	// The grace is long enough for the runs within it to exceed --gc-limit.
	ctx, s := t.Context(), startSite(t, lab.Options{}, inEtcd, "--gc-interval=5s", "--gc-grace=30s")
	s.put(t, "web", ruleList(allowRule("web", "friend", portA)))
	awaitVerdicts(t, s.onlyFriend(portA)...)
	first, err := s.Etcd.Get(ctx, identityKeys, clientv3.WithPrefix())
	require.NoError(t, err)

	began := time.Now()
	require.NoError(t, s.Dispatch(ctx, lab.Job{ID: "report"}, runs))
	over := time.Now()
	var last *clientv3.GetResponse
	awaitThat(t, "the identities to return to their first number", func() (err error) {
		if last, err = s.Etcd.Get(ctx, identityKeys, clientv3.WithPrefix()); err == nil && last.Count != first.Count {
			return fmt.Errorf("there are %d, and were %d", last.Count, first.Count)
		}
		return err
	})
	collected := time.Since(over)
	require.Equal(t, first.Kvs, last.Kvs, "an identity in use was removed, even if an agent put it back")
	requireVerdicts(t, s.onlyFriend(portA)...)
	out, err := s.Nodes[0].Netreap(ctx, "policy", "status")
	require.NoError(t, err, out)

	made, now, peak := 0, first.Count, first.Count
	for _, event := range s.changes(t, first.Header.Revision, last.Header.Revision) {
		switch key := string(event.Kv.Key); {
		case strings.HasPrefix(key, identityKeys) && event.IsCreate():
			made, now, peak = made+1, now+1, max(peak, now+1)
		case strings.HasPrefix(key, identityKeys) && event.Type == clientv3.EventTypeDelete:
			now--
		case key == keys.Cluster("default").LeaderReport() && event.Type == clientv3.EventTypePut:
			var leader report.Leader
			require.NoError(t, json.Unmarshal(event.Kv.Value, &leader))
			require.Empty(t, leader.Holds)
		}
	}
	t.Logf("%d dispatches in %.0f s made %d identities; there were %d at first, %d at most, and %d again %.0f s after the last run",
		runs, over.Sub(began).Seconds(), made, first.Count, peak, last.Count, collected.Seconds())
	require.GreaterOrEqual(t, made, runs)
}

// changes replays all that was written to etcd after one revision, up to another.
func (s *site) changes(t *testing.T, after, until int64) (events []*clientv3.Event) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
	defer cancel()
	for response := range s.Etcd.Watch(ctx, "", clientv3.WithPrefix(), clientv3.WithRev(after+1)) {
		require.NoError(t, response.Err())
		if events = append(events, response.Events...); len(events) > 0 && events[len(events)-1].Kv.ModRevision >= until {
			break
		}
	}
	require.NoError(t, ctx.Err())
	return events
}
