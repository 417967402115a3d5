package manage

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

func publish[T any](t *testing.T, s store.Store, key string, value T) {
	data, err := json.Marshal(value)
	require.NoError(t, err)
	require.NoError(t, s.Commit(t.Context(), nil, []store.Op{{Key: key, Value: data}}))
}

func TestWaitNamesTheNodesThatDoNotFollow(t *testing.T) {
	const cluster = keys.Cluster("default")
	eachSite(t, func(t *testing.T, s site) {
		ctx, dir := t.Context(), folder(t, 1, "")
		fails := func(want string, args ...string) {
			t.Helper()
			out, err := s.policy(ctx, append(args, "--wait", "--timeout=50ms")...)
			require.ErrorIs(t, err, cli.ErrReported)
			require.Regexp(t, want, out)
		}
		fails("0 of 0 nodes\n  no node has reported", "apply", dir)
		publish(t, s.kvstore, cluster.Nodes()+"gone", report.Registration{})
		publish(t, s.kvstore, cluster.Reports()+"live", report.Node{})
		fails("0 of 2 nodes\n  live: .*\n  gone: not reporting", "apply", dir)

		entry, err := s.policies.Get(ctx, "p/0000")
		require.NoError(t, err)
		name, source := report.SourcePrefix, report.Source{Store: s.settings.Kind, Prefix: "p/"}
		if s.kind == "nomad" {
			fails("has not mirrored", "status")
			publish(t, s.kvstore, cluster.MirrorComplete(), true)
			publish(t, s.kvstore, cluster.Mirror()+"default/0000", report.Variable{ModifyIndex: entry.Revision - 1})
			fails("has not mirrored", "apply", dir)
			publish(t, s.kvstore, cluster.Mirror()+"default/0000", report.Variable{ModifyIndex: entry.Revision})
			entry, err = s.kvstore.Get(ctx, cluster.Mirror()+"default/0000")
			require.NoError(t, err)
			name, source.Prefix = report.SourceVariables, cluster.Mirror()
		}
		var digest report.Digest
		digest.Toggle(entry.Key, entry.Revision)
		source.Digest = digest.String()
		node := report.Node{Sources: map[string]report.Source{name: source}}
		publish(t, s.kvstore, cluster.Reports()+"live", node)
		fails(`live .* enforcing\n(?s:.*)1 of 2 nodes\n  gone: not reporting`, "status")
		out, err := s.policy(ctx, "apply", dir, "--wait", "--ignore-silent", "-o", "json")
		require.NoError(t, err)
		require.Contains(t, out, `"complete": true`)

		node.ProblemCount, node.Problems = 1, []report.Problem{{Key: entry.Key, Reason: "no L7 proxy", Enforcing: report.EnforcingNothing}}
		publish(t, s.kvstore, cluster.Reports()+"live", node)
		fails(`live: .*0000: no L7 proxy \(enforcing nothing\)`, "apply", dir, "--ignore-silent")
		fails("0 of 1 nodes\n  live: (it is at revision|the leader has not)", "delete", "0000", "--ignore-silent")
	})
}
