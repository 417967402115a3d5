package ledger

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policydir"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

const (
	good     = `[{"endpointSelector":{},"ingress":[{"fromEntities":["host"]}]}]`
	typo     = `[{"endpointSelector":{},"ingress":[{"fromEntity":["host"]}]}]`
	typoRead = `[{"endpointSelector":{},"ingress":[{}]}]`
	newer    = `[{"endpointSelector":{},"ingress":[{"toPorts":[{"ports":[{"port":"1","endPort":9}]}]}]}]`
)

func full(revision uint64, pairs ...string) store.Update {
	update := store.Update{Full: true, Revision: revision}
	for i := 0; i < len(pairs); i += 2 {
		update.Entries = append(update.Entries, store.Entry{Key: pairs[i], Value: []byte(pairs[i+1]), Revision: revision})
	}
	return update
}

func TestWhichVersionIsEnforced(t *testing.T) {
	for _, c := range []struct {
		name             string
		values           []string
		rules, enforcing string
	}{
		{"good", []string{good}, good, ""},
		{"broken", []string{"[{"}, "", report.EnforcingNothing},
		{"empty after good", []string{good, ""}, good, report.EnforcingLastGood},
		{"typo", []string{typo}, typoRead, report.EnforcingLegacy},
		{"typo after good", []string{good, typo}, good, report.EnforcingLastGood},
		{"typo edited", []string{typo, strings.Replace(typo, "ingress", "egress", 1)}, strings.Replace(typoRead, "ingress", "egress", 1), report.EnforcingLegacy},
		{"broken after typo", []string{typo, "[{"}, typoRead, report.EnforcingLastGood},
		{"mended", []string{typo, good}, good, ""},
		{"newer than the agent", []string{newer}, "", report.EnforcingNothing},
	} {
		t.Run(c.name, func(t *testing.T) {
			l := New(policy.Agent{Minor: 15}, []Source{PrefixSource("p")}, nil)
			for _, value := range c.values {
				// One revision for all, as after a restore from a snapshot.
				l.Apply(report.SourcePrefix, full(1, "p/a", value))
			}
			var rules, enforcing string
			for _, record := range l.Records() {
				rules = string(record.Rules)
			}
			for _, problem := range l.Problems() {
				enforcing = problem.Enforcing
			}
			require.Equal(t, c.rules, rules)
			require.Equal(t, c.enforcing, enforcing)
		})
	}
}

func TestNothingIsMissingUntilEverySourceIsComplete(t *testing.T) {
	variables := VariablesSource("c", "default")
	old := policydir.Record{ID: "old", Source: report.SourcePrefix, Rules: []byte(good)}
	l := New(policy.Newest(), []Source{PrefixSource("p"), variables}, []policydir.Record{old})
	l.Apply(report.SourcePrefix, full(1))
	l.Apply(report.SourceVariables, full(1))
	require.Empty(t, l.Missing())
	l.Apply(report.SourceVariables, full(2, variables.Seal, "true"))
	require.Equal(t, []policydir.Record{old}, l.Missing())
	require.NotContains(t, l.Settled(), report.SourcePrefix)
	l.Remove("old")
	require.Contains(t, l.Settled(), report.SourcePrefix)

	l.Apply(report.SourceVariables, store.Update{Deleted: []string{variables.Seal}})
	require.False(t, l.Complete(), "a wiped mirror says nothing about Nomad")
}

func TestAHiddenPolicyIsNoProblemOnceItIsBack(t *testing.T) {
	for _, back := range []store.Update{full(1, "p/a", good), full(3, "p/a", good)} {
		l := New(policy.Newest(), []Source{PrefixSource("p")}, nil)
		l.Apply(report.SourcePrefix, full(1, "p/a", good))
		l.Apply(report.SourcePrefix, full(2))
		require.True(t, l.Keep(l.Missing()[0], "hidden"))
		require.Len(t, l.Problems(), 1)
		l.Apply(report.SourcePrefix, back)
		require.Empty(t, l.Problems())
	}
}

func TestADeniedSourceIsExcusedOnlyWhenAnotherHasThePolicies(t *testing.T) {
	sources := []Source{PrefixSource("p"), KeySource("k")}
	l := New(policy.Newest(), sources, nil)
	l.Apply(report.SourceKey, full(1))
	require.False(t, l.Excuse(report.SourcePrefix))
	l.Apply(report.SourceKey, full(2, "k", good))
	require.True(t, l.Excuse(report.SourcePrefix))
	require.True(t, l.Complete())

	l = New(policy.Newest(), sources, []policydir.Record{{ID: "a", Source: report.SourcePrefix}})
	l.Apply(report.SourceKey, full(2, "k", good))
	require.False(t, l.Excuse(report.SourcePrefix))
}

func TestTheMirrorExcusesNoOtherStore(t *testing.T) {
	variables := VariablesSource("c", "default")
	l := New(policy.Newest(), []Source{PrefixSource("p"), variables}, nil)
	l.Apply(report.SourceVariables, full(1, variables.Seal, "true", variables.Prefix+"team/a", "{}"))
	require.False(t, l.Excuse(report.SourcePrefix))
}

func TestEveryKeyHasItsOwnID(t *testing.T) {
	sources := []Source{PrefixSource("p"), KeySource("k"), VariablesSource("c", "default")}
	seen := map[string]bool{}
	for _, key := range []string{"k", "p/a", "p/A", "p/key:k", "p/store:key:k", "p/nomad:ns/a", "p/\xff", "p/\xfe", `p/"\xff"`, sources[2].Prefix + "ns/a"} {
		for _, source := range sources {
			if id, ok := source.Identify(store.Entry{Key: key, Value: []byte(good)}); ok && strings.HasPrefix(key, source.Prefix) {
				require.False(t, seen[id], "%q", key)
				seen[id] = true
				name, origin := Origin(id, sources)
				require.Equal(t, []string{source.Name, key}, []string{name, origin})
			}
		}
	}
	require.Len(t, seen, 10)
}

func TestNothingIsMissingWhileASourceFails(t *testing.T) {
	l := New(policy.Newest(), []Source{PrefixSource("p"), KeySource("k")}, nil)
	l.Apply(report.SourceKey, full(1))
	l.Apply(report.SourcePrefix, full(1, "p/a", good))
	l.Apply(report.SourcePrefix, full(2))
	l.Fail(report.SourceKey, false)
	require.Empty(t, l.Missing())
	l.Apply(report.SourceKey, full(2))
	require.Len(t, l.Missing(), 1)
}

func TestOnlyAFreshDenialSkipsASource(t *testing.T) {
	l := New(policy.Newest(), []Source{PrefixSource("p"), KeySource("k")}, nil)
	require.False(t, l.Fail(report.SourcePrefix, true))
	l.Apply(report.SourceKey, full(1, "k", good))
	require.False(t, l.Fail(report.SourcePrefix, true), "the request may be from before the credentials worked")
	require.False(t, l.Complete())
	require.True(t, l.Fail(report.SourcePrefix, true))
	require.False(t, l.Fail(report.SourcePrefix, true), "it is no news")
	require.True(t, l.Complete())
	l.Fail(report.SourcePrefix, false)
	require.False(t, l.Complete(), "it may be readable by now")
}
