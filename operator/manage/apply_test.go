package manage

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/history"
	"github.com/netreap/netreap/pkg/policy/catalog"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/test/servers"
)

func eachSite(t *testing.T, test func(*testing.T, site)) {
	for _, kind := range []string{"etcd", "consul", "nomad"} {
		t.Run(kind, func(t *testing.T) {
			s := newSite(t, kind)
			t.Setenv("NOMAD_ADDR", s.nomad)
			test(t, s)
		})
	}
}

// policy runs `netreap policy` on the prefix "p", and returns all that it printed.
func (s site) policy(ctx context.Context, args ...string) (string, error) {
	var out bytes.Buffer
	root := newRoot(map[string]string{"kvstore": s.settings.Kind, "kvstore-opts": s.options(), "policy-store": s.kind, "policies-prefix": "p"})
	root.SetOut(&out)
	root.SetErr(&out)
	root.SetArgs(append([]string{"policy"}, args...))
	err := root.ExecuteContext(ctx)
	return out.String(), err
}

// folder holds n policies that carry a description.
func folder(tb testing.TB, n int, description string) string {
	dir := tb.TempDir()
	for i := range n {
		rule := fmt.Sprintf(`[{"description": %q, "endpointSelector": {"matchLabels": {"app": "a%d"}},
			"ingress": [{"fromEntities": ["host"], "toPorts": [{"ports": [{"port": "80", "protocol": "TCP"}]}]}]}]`, description, i)
		require.NoError(tb, os.WriteFile(filepath.Join(dir, fmt.Sprintf("%04d.json", i)), []byte(rule), 0o600))
	}
	return dir
}

func TestRacingAppliesLoseNoWriteUnseen(t *testing.T) {
	eachSite(t, func(t *testing.T, s site) {
		for round := range 15 {
			name := fmt.Sprint("race", round)
			var results [2]error
			var racers sync.WaitGroup
			for i := range results {
				file := filepath.Join(folder(t, 1, fmt.Sprint("racer", i)), "0000.json")
				racers.Go(func() { _, results[i] = s.policy(t.Context(), "apply", "--name", name, file) })
			}
			racers.Wait()
			kept, err := s.policy(t.Context(), "history", name, "-o", "json")
			require.NoError(t, err)
			require.True(t, results[0] == nil || results[1] == nil, results)
			for i, err := range results {
				require.Equal(t, err == nil, strings.Contains(kept, fmt.Sprint("racer", i)), "%v\n%s", err, kept)
				if err != nil {
					require.ErrorIs(t, err, store.ErrConflict)
					require.ErrorContains(t, err, name)
				}
			}
		}
	})
}

func TestAStalePlanWritesNothing(t *testing.T) {
	eachSite(t, func(t *testing.T, s site) {
		policies := &Policies{Store: s.policies, Prefix: "p/"}
		p, err := policies.PlanApply(t.Context(), map[string][]byte{"0000": []byte("[]")}, false)
		require.NoError(t, err)
		_, err = s.policy(t.Context(), "apply", folder(t, 1, "first"))
		require.NoError(t, err)
		_, err = policies.Commit(t.Context(), p, history.Apply, "")
		require.ErrorIs(t, err, store.ErrConflict)
		require.False(t, p.Edits[0].Written)
		out, err := s.policy(t.Context(), "get", "0000")
		require.NoError(t, err)
		require.Contains(t, out, "first")
	})
}

// failing lets some commits through, and then no more.
type failing struct {
	catalog.Store
	allowed int
}

func (f *failing) Commit(ctx context.Context, conditions []store.Condition, ops []store.Op) error {
	if f.allowed--; f.allowed < 0 {
		return errors.New("cut off")
	}
	return f.Store.Commit(ctx, conditions, ops)
}

func TestAnInterruptedApplyLeavesNoGapAndCanBeRunAgain(t *testing.T) {
	for _, kind := range []string{"etcd", "consul"} {
		s, ctx, wanted := newSite(t, kind), t.Context(), map[string][]byte{}
		dir := folder(t, 100, "original")
		_, err := s.policy(ctx, "apply", dir)
		require.NoError(t, err)
		for i := range 100 {
			wanted[fmt.Sprint("renamed", i)] = []byte("[]")
		}
		last, err := s.policies.Get(ctx, "p/0099")
		require.NoError(t, err)
		cut := &failing{Store: s.policies, allowed: 2} // The journal, and one transaction.
		policies := &Policies{Store: cut, Prefix: "p/"}
		apply := func() (catalog.Plan, error) {
			p, err := policies.PlanApply(ctx, wanted, true)
			require.NoError(t, err)
			_, err = policies.Commit(ctx, p, history.Apply, "")
			return p, err
		}
		_, err = apply()
		require.ErrorContains(t, err, "cut off")
		_, err = s.policy(ctx, "diff", dir)
		require.NoError(t, err, "a policy was removed before all additions were in")

		cut.allowed = 100
		p, err := apply()
		require.NoError(t, err)
		require.Len(t, p.Unchanged, s.policies.Limits().Ops/3)
		stored, err := policies.All(ctx)
		require.NoError(t, err)
		require.Len(t, stored, 100)
		sanctioned, err := history.Sanctioned(ctx, s.policies, "p/0099", last.Revision)
		require.NoError(t, err)
		require.True(t, sanctioned)
	}
}

func TestPoliciesUpToTheStoresLimit(t *testing.T) {
	eachSite(t, func(t *testing.T, s site) {
		size := map[string]int{"etcd": 1500 << 10, "consul": 500 << 10, "nomad": 63 << 10}[s.kind]
		noise := func(size int) string {
			var text strings.Builder
			for text.Len() < size {
				text.WriteString(rand.Text())
			}
			return folder(t, 1, text.String())
		}
		for range 2 {
			out, err := s.policy(t.Context(), "apply", noise(size))
			require.NoError(t, err, out)
		}
		out, err := s.policy(t.Context(), "history", "0000")
		require.NoError(t, err)
		require.Regexp(t, `(?m)^2 .* apply .* current$`, out)
		out, err = s.policy(t.Context(), "apply", noise(size+size/10))
		require.Error(t, err)
		require.Contains(t, out, "split it")
	})
}

// useConsulRules gives the commands a token with just these rules.
func useConsulRules(t *testing.T, server *servers.ConsulServer, rules string) {
	policy, _, err := server.Client.ACL().PolicyCreate(&api.ACLPolicy{Name: "ci", Rules: rules}, nil)
	require.NoError(t, err)
	token, _, err := server.Client.ACL().TokenCreate(&api.ACLToken{Policies: []*api.ACLTokenPolicyLink{{ID: policy.ID}}}, nil)
	require.NoError(t, err)
	t.Setenv("CONSUL_HTTP_TOKEN", token.SecretID)
}

func TestApplyWithNoRightToTheHistoryWarns(t *testing.T) {
	server := servers.StartConsul(t, servers.Options{Auth: true})
	useConsulRules(t, server, `key_prefix "p/" { policy = "write" }`)
	out, err := site{kind: "consul", settings: server.Settings}.policy(t.Context(), "apply", folder(t, 2, ""))
	require.NoError(t, err)
	require.Contains(t, out, "no history was kept")
	require.Contains(t, out, "2 created")
}

// BenchmarkApply changes each of 5,000 stored policies.
func BenchmarkApply(b *testing.B) {
	dirs := []string{folder(b, 5000, "even"), folder(b, 5000, "odd")}
	for _, kind := range []string{"etcd", "consul", "nomad"} {
		b.Run(kind, func(b *testing.B) {
			s, round := newSite(b, kind), 0
			b.Setenv("NOMAD_ADDR", s.nomad)
			apply := func() {
				out, err := s.policy(b.Context(), "apply", "--prune", dirs[round%2])
				require.NoError(b, err)
				require.Contains(b, out, " 0 unchanged")
				round++
			}
			apply()
			for b.Loop() {
				apply()
			}
		})
	}
}
