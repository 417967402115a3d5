//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/netreap/netreap/test/lab"
)

// TestNeverFailOpen shows on real packets that a node keeps its rules when it cannot be sure that they are meant to go.
func TestNeverFailOpen(t *testing.T) {
	for name, opts := range map[string]lab.Options{
		"1.20": {Nodes: 1},
		"1.15": {Nodes: 1, Agent: lab.Cilium115, AgentFlags: []string{"--policy-trigger-interval=10ms"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := startStepSite(t, lab.Start(t, opts), stepSources()[0])
			t.Run("shared-range", s.testSharedRange)
			t.Run("refused-rename", s.testRefusedRename)
			t.Run("wipe", s.testWipe)
		})
	}
}

// applying writes the policies to a folder, and returns the arguments that apply them and prune all others.
func (s *stepSite) applying(t *testing.T, policies map[string]string) []string {
	dir, err := os.MkdirTemp(s.Dir, "policies")
	require.NoError(t, err)
	for name, rules := range policies {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name+".json"), []byte(rules), 0o600))
	}
	return []string{"apply", "--prune", dir}
}

// pastGrace outlasts the time for which a node waits before it follows another tool's delete.
func pastGrace() { time.Sleep(4 * time.Second) }

// testSharedRange moves and deletes rules that name an address range which other rules name too.
func (s *stepSite) testSharedRange(t *testing.T) {
	web := s.jobs["web"]
	fromHub := func(port uint16) string {
		return fmt.Sprintf(`{"endpointSelector": %s, "ingress": [{"fromCIDR": ["%s/32"], "toPorts": [{"ports": [{"port": "%d"}]}]}]}`,
			jobSelector("web"), s.Hub.Addr, port)
	}
	stays, moves, other := fromHub(portA), fromHub(portB), allowRule("db", "caller", portA)
	s.await(t, s.applying(t, map[string]string{"stays": stays, "a": moves, "z": other})...)
	want := []lab.Expectation{passes(s.Hub, web, portA), passes(s.Hub, web, portB)}
	awaitVerdicts(t, want...)

	flows := []route{{"a rule that stays", "web", portA, true}, {"a rule that moves", "web", portB, true}}
	moveAround := func() {
		for range 10 {
			s.await(t, s.applying(t, map[string]string{"stays": stays, "a": other, "z": moves})...)
			s.await(t, s.applying(t, map[string]string{"stays": stays, "a": moves, "z": other})...)
		}
	}
	if s.Nodes[0].Version == lab.Cilium115 {
		// This agent forgets a range for a moment whenever it replaces a rule that names it.
		moveAround()
		awaitVerdicts(t, want...)
	} else {
		newDatagrams(t, s.Hub.Netns(), s.jobs, flows).hold(t, flows, moveAround)
	}
	s.await(t, "delete", "a")
	awaitVerdicts(t, want[0], blocked(s.Hub, web, portB))
	holdVerdicts(t, want[:1], pastGrace)
}

func (s *stepSite) onlyCaller() []lab.Expectation {
	return []lab.Expectation{passes(s.jobs["caller"], s.jobs["web"], portA), blocked(s.jobs["db"], s.jobs["web"], portA)}
}

func (s *stepSite) testRefusedRename(t *testing.T) {
	rule := allowRule("web", "caller", portA)
	needsProxy := fmt.Sprintf(`{"endpointSelector": %s, "egress": [{"toPorts": [{"ports": [{"port": "53"}], "rules": {"dns": [{"matchPattern": "*"}]}}]}]}`, jobSelector("web"))
	s.await(t, s.applying(t, map[string]string{"old": rule})...)
	holdVerdicts(t, s.onlyCaller(), func() {
		out, err := s.Hub.Netreap(t.Context(), s.command(append(s.applying(t, map[string]string{"new": ruleList(rule, needsProxy)}), "--wait")...)...)
		require.Error(t, err, out)
		require.Contains(t, out, "proxy")
		require.NoError(t, s.operator.Kill())
		require.NoError(t, s.operator.Launch())
		pastGrace()
		s.await(t, s.applying(t, map[string]string{"new": rule})...)
		s.await(t, "status")
	})
}

func (s *stepSite) testWipe(t *testing.T) {
	one := map[string]string{"web": allowRule("web", "caller", portA)}
	two := map[string]string{"web": one["web"], "db": allowRule("db", "caller", portA)}
	confirm := slices.Concat([]string{"confirm"}, storeByAddress(lab.Etcd))
	for _, policies := range []map[string]string{one, two} {
		s.await(t, s.applying(t, policies)...)
		holdVerdicts(t, s.onlyCaller(), func() {
			_, err := s.Etcd.Delete(t.Context(), "netreap/", clientv3.WithPrefix())
			require.NoError(t, err)
			pastGrace()
			require.NoError(t, s.operator.Restart(t.Context()))
			pastGrace()
		})
		awaitThat(t, "the confirmed removal", func() error {
			out, err := s.Hub.Netreap(t.Context(), confirm...)
			require.NoError(t, err, out)
			return passes(s.jobs["db"], s.jobs["web"], portA).Check()
		})
	}
}
