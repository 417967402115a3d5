package manage

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	nomadapi "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/history"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/ledger"
	"github.com/netreap/netreap/pkg/policy/catalog"
	"github.com/netreap/netreap/pkg/policy/change"
	"github.com/netreap/netreap/pkg/policy/progress"
	"github.com/netreap/netreap/pkg/policy/rollout"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/store/variables"
	"github.com/netreap/netreap/test/servers"
)

// abandon applies two new policies as a writer that dies when it has stored the first.
func (s site) abandon(t *testing.T, first, second string) {
	value := []byte("[]")
	_, err := s.folder().Begin(t.Context(), "ci", []change.Write{change.Put(first, value), change.Put(second, value)})
	require.NoError(t, err)
	require.NoError(t, s.policies.Commit(t.Context(), nil, []store.Op{{Key: "p/" + first, Value: value}}))
}

// catchUp plays the leader's mirror and one node, which holds back what the journal lists.
func (s site) catchUp(t *testing.T) {
	const cluster = keys.Cluster("default")
	source, journal := ledger.PrefixSource("p"), s.journal(t)
	var problems []report.Problem
	stored, err := (&Policies{Store: s.policies, Prefix: "p/"}).All(t.Context())
	require.NoError(t, err)
	if s.kind == variables.Kind {
		source = ledger.VariablesSource(cluster, "default")
		publish(t, s.kvstore, cluster.MirrorComplete(), true)
		for name, entry := range stored {
			if _, held := journal.Find(change.Put(name, entry.Value)); !held {
				publish(t, s.kvstore, cluster.Mirror()+"default/"+name, report.Variable{ModifyIndex: entry.Revision, Policy: string(entry.Value)})
			}
		}
	} else if len(journal.Open) > 0 {
		problems = []report.Problem{{Source: source.Name, Key: source.Prefix}}
	}
	entries, revision, err := s.kvstore.List(t.Context(), source.Prefix)
	require.NoError(t, err)
	state := progress.Observe(source, s.kvstore.Kind(), entries, revision)
	publish(t, s.kvstore, nodeReport, report.Node{Sources: map[string]report.Source{source.Name: state.Source}, Problems: problems, ProblemCount: len(problems)})
}

func TestAnUnfinishedChangeIsNamedAndHurtsOnlyItself(t *testing.T) {
	eachSite(t, func(t *testing.T, s site) {
		const named = "the change that ci began at .* is unfinished, so nodes keep the earlier versions of a:"
		finds := func(want string, args ...string) {
			t.Helper()
			out, err := s.policy(t.Context(), args...)
			require.Error(t, err, out)
			require.Regexp(t, want, out+err.Error())
		}
		other, same := folder(t, 1, ""), t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(same, "a.json"), []byte("[]"), 0o600))
		s.abandon(t, "a", "b")
		s.must(t, "apply", other)
		s.catchUp(t)
		require.Contains(t, s.must(t, "apply", other, "--wait"), "enforced on 1 of 1 nodes")
		require.Regexp(t, named, s.must(t, "diff", other))
		finds(named, "diff", same)
		finds(`"doubts": \[[^\]]*`+named, "diff", folder(t, 1, "edited"), "-o", "json")
		finds("0 of 1 nodes\n(?s:.*)"+named, "status")
		finds(named, "copy", "--to-store", s.settings.Kind, "--to-prefix", "q")
		finds("0 of 1 nodes\n(?s:.*)"+named, "migrate", "--wait", "--timeout=50ms")

		finds("0 of 1 nodes", "apply", same, "--wait", "--timeout=50ms")
		require.Empty(t, s.journal(t).Open)
		s.catchUp(t)
		s.must(t, "status")
	})
}

func TestWaitAcceptsALaterState(t *testing.T) {
	eachSite(t, func(t *testing.T, s site) {
		policies := &Policies{Store: s.policies, Prefix: "p/", Namespace: "default"}
		plan := planOf(t, policies, folder(t, 1, "ours"), false)
		_, err := policies.Commit(t.Context(), plan, history.Apply, "")
		require.NoError(t, err)
		movedOn := false
		check := rollout.Check{KV: s.kvstore, Cluster: keys.DefaultCluster, Policies: policies, Plan: &plan}
		e, err := check.Await(t.Context(), time.Minute, func(*rollout.Enforcement) {
			if !movedOn {
				movedOn = true
				s.must(t, "apply", folder(t, 2, "theirs"))
				s.catchUp(t)
			}
		})
		require.NoError(t, err)
		require.True(t, e.Complete)
	})
}

func TestAMirrorFromBeforeARestoreOfNomadDoesNotCount(t *testing.T) {
	s, dir := newSite(t, variables.Kind), folder(t, 1, "")
	t.Setenv("NOMAD_ADDR", s.nomad)
	publish(t, s.kvstore, keys.Cluster("default").Mirror()+"default/0000", report.Variable{ModifyIndex: 1 << 20, Policy: "[]"})
	s.catchUp(t)
	out, err := s.policy(t.Context(), "apply", dir, "--wait", "--timeout=50ms")
	require.ErrorIs(t, err, cli.ErrReported)
	require.Contains(t, out, "has not mirrored")
}

// counting notes the keys that are read and written.
type counting struct {
	catalog.Store
	read, written []string
}

func (c *counting) Get(ctx context.Context, key string) (store.Entry, error) {
	c.read = append(c.read, key)
	return c.Store.Get(ctx, key)
}

func (c *counting) List(ctx context.Context, prefix string) ([]store.Entry, uint64, error) {
	c.read = append(c.read, prefix+"*")
	return c.Store.List(ctx, prefix)
}

func (c *counting) Commit(ctx context.Context, conditions []store.Condition, ops []store.Op) error {
	c.written = append(c.written, ops[0].Key)
	return c.Store.Commit(ctx, conditions, ops)
}

func TestOneTransactionOnlyReadsTheJournal(t *testing.T) {
	s := newSite(t, "etcd")
	s.must(t, "apply", folder(t, 1, "old"))
	s.abandon(t, "a", "b")
	counted := &counting{Store: s.policies}
	policies := &Policies{Store: counted, Prefix: "p/"}
	plan := planOf(t, policies, folder(t, 1, "new"), false)
	_, err := policies.Commit(t.Context(), plan, history.Apply, "")
	require.NoError(t, errors.Join(err, policies.ExpireHistories(t.Context(), plan, time.Now())))
	require.Equal(t, []string{"p/0000", keys.History("p/0000"), "p/"}, counted.read)
	require.Equal(t, []string{"p/0000"}, counted.written)
}

func TestARunThatWritesNothingLeavesNoChangeOpen(t *testing.T) {
	eachSite(t, func(t *testing.T, s site) {
		policies := &Policies{Store: s.policies, Prefix: "p/"}
		stale := planOf(t, policies, folder(t, s.several(), "stale"), false)
		s.must(t, "apply", folder(t, s.several(), "first"))
		_, err := policies.Commit(t.Context(), stale, history.Apply, "")
		require.ErrorIs(t, err, store.ErrConflict)
		require.NotErrorIs(t, err, catalog.ErrUnfinished)
		require.Empty(t, s.journal(t).Open)

		ctx, interrupt := context.WithCancel(t.Context())
		policies.Store = &mortal{Store: s.policies, writesLeft: 100, afterWrite: interrupt}
		_, err = policies.Commit(ctx, planOf(t, policies, folder(t, s.several(), "interrupted"), false), history.Apply, "")
		require.ErrorIs(t, err, context.Canceled)
		require.Empty(t, s.journal(t).Open)
	})
}

func TestARunThatIsTakenForDeadStops(t *testing.T) {
	s := newSite(t, "etcd")
	old, writes := folder(t, s.several(), "old"), 0
	s.must(t, "apply", old)
	slow := &mortal{Store: s.policies, writesLeft: 100, afterWrite: func() {
		if writes++; writes == 2 {
			s.must(t, "apply", old)
		}
	}}
	policies := &Policies{Store: slow, Prefix: "p/"}
	_, err := policies.Commit(t.Context(), planOf(t, policies, folder(t, s.several(), "new"), false), history.Apply, "")
	require.ErrorIs(t, err, store.ErrConflict)
	s.must(t, "diff", old)
}

func TestAnyRunClearsAnOldChangeThatHoldsNothingBack(t *testing.T) {
	s := newSite(t, "etcd")
	publish(t, s.kvstore, "p/", change.Journal{Open: []change.Change{{Time: time.Now().Add(-time.Hour), Writes: change.Writes{change.Put("a", nil)}}}})
	s.must(t, "apply", folder(t, 1, ""))
	_, err := s.kvstore.Get(t.Context(), "p/")
	require.ErrorIs(t, err, store.ErrNotFound)
}

func TestASecondRunEndsAChangeTooLargeToList(t *testing.T) {
	s, dir := newSite(t, variables.Kind), folder(t, 2, "")
	t.Setenv("NOMAD_ADDR", s.nomad)
	_, err := s.folder().Begin(t.Context(), "ci", make([]change.Write, 7000), "0000", "0001")
	require.NoError(t, err)
	require.Contains(t, s.must(t, "apply", folder(t, 1, "")), "nodes keep the earlier versions of every policy written since")
	require.NotContains(t, s.must(t, "apply", dir), "warning")
	require.Empty(t, s.journal(t).Open)
}

func TestCredentialsWithNoRightToTheJournalStillWrite(t *testing.T) {
	t.Run("consul", func(t *testing.T) {
		server := servers.StartConsul(t, servers.Options{Auth: true})
		useConsulRules(t, server, `key_prefix "p/0" { policy = "write" }`)
		s := site{kind: "consul", settings: server.Settings}
		require.NotContains(t, s.must(t, "apply", folder(t, 1, "")), "journal")
		require.Regexp(t, "in several steps(?s:.*)30 created", s.must(t, "apply", folder(t, 31, "")))
	})
	t.Run("nomad", func(t *testing.T) {
		server := servers.StartNomad(t, servers.Options{Auth: true})
		rules := `namespace "default" { variables { path "p/*" { capabilities = ["read", "list", "write", "destroy"] } } }`
		_, err := server.Client.ACLPolicies().Upsert(&nomadapi.ACLPolicy{Name: "ci", Rules: rules}, nil)
		require.NoError(t, err)
		token, _, err := server.Client.ACLTokens().Create(&nomadapi.ACLToken{Type: "client", Policies: []string{"ci"}}, nil)
		require.NoError(t, err)
		t.Setenv("NOMAD_ADDR", server.Address)
		t.Setenv("NOMAD_TOKEN", token.SecretID)
		require.Regexp(t, "in several steps(?s:.*)2 created", site{kind: "nomad"}.must(t, "apply", folder(t, 2, "")))
	})
}
