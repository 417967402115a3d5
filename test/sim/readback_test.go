package sim_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/workload"
)

// guard starts an operator under which friend reaches web, and stranger does not.
func (s *site) guard(args ...string) {
	s.commit(putOp("web", allow("web", "friend")))
	s.restartOperator(args...)
	s.awaitVerdicts(true, false)
	s.awaitGreen()
}

func (s *site) policyStatus() (string, error) {
	options, err := json.Marshal(s.etcd.Settings.Options)
	require.NoError(s.t, err)
	// The agent may be away, and then cannot name its kvstore.
	out, err := s.Command(s.binary, "policy", "status", "--kvstore=etcd", "--kvstore-opts="+string(options), "--cluster-name="+string(cluster)).CombinedOutput()
	return string(out), err
}

func (s *site) awaitGreen() {
	s.t.Helper()
	s.awaitCurrent()
	s.eventually(func(c *assert.CollectT) {
		require.Empty(c, s.report(c).Faults)
		out, err := s.policyStatus()
		require.NoError(c, err, out)
	})
}

// awaitFault waits until the node reports that fault alone, and `policy status` fails with it.
func (s *site) awaitFault(kind report.FaultKind, mention string) {
	s.t.Helper()
	s.eventually(func(c *assert.CollectT) {
		faults := s.report(c).Faults
		require.Len(c, faults, 1)
		require.Equal(c, kind, faults[0].Kind)
		out, err := s.policyStatus()
		require.Error(c, err, out)
		require.Contains(c, out, mention)
	})
}

// sendByHand gives the agent a rule that lets everyone reach web, without the operator's knowledge.
func (s *site) sendByHand() {
	rules := `[{"labels":[{"key":"by-hand","source":"unspec"}],"endpointSelector":{"matchLabels":{"netreap:nomad.job_id":"web"}},"ingress":[{"fromEntities":["all"]}]}]`
	if s.Agent.PolicyDir == "" {
		_, err := agent.NewClient(s.Agent.Socket()).AddRules(s.t.Context(), []byte(rules))
		require.NoError(s.t, err)
		return
	}
	s.place("by-hand.yaml", []byte(`{"apiVersion":"cilium.io/v2","kind":"CiliumClusterwideNetworkPolicy","metadata":{"name":"by-hand"},"specs":`+rules+`}`))
}

func (s *site) place(name string, content []byte) {
	draft := filepath.Join(s.PolicyDir(), "draft")
	require.NoError(s.t, os.WriteFile(draft, content, 0o600))
	require.NoError(s.t, os.Rename(draft, filepath.Join(s.PolicyDir(), name)))
}

func TestInvariant14GreenMeansEnforced(t *testing.T) {
	onEachAgent(t, func(t *testing.T, s *site) {
		s.guard()
		require.NoError(t, s.Agent.Audit(true))
		s.awaitFault(report.FaultNotEnforcing, "audit mode")
		require.NoError(t, s.Agent.Audit(false))
		s.awaitGreen()

		s.Agent.Stop()
		s.awaitFault(report.FaultUnconfirmed, "does not run")
		require.NoError(t, s.Agent.Start())
		s.awaitGreen()

		s.sendByHand()
		s.awaitFault(report.FaultStrayRules, "by-hand")
		s.restartOperator("--allow-other-rules")
		s.awaitGreen()
		s.requireVerdicts(t, true, true)
	})
}

func TestAnAgentThatHasLostItsDirectoryGetsNoLabels(t *testing.T) {
	t.Parallel()
	for name, whileStopped := range map[string]bool{"beside the operator": false, "while it is stopped": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, 20)
			s.guard()
			if whileStopped {
				require.NoError(t, s.StopOperator())
			}
			backup := t.TempDir()
			require.NoError(t, os.CopyFS(backup, os.DirFS(s.PolicyDir())))
			require.NoError(t, os.RemoveAll(s.PolicyDir()))
			require.NoError(t, os.CopyFS(s.PolicyDir(), os.DirFS(backup)))
			if whileStopped {
				s.restartOperator()
			}
			s.awaitFault(report.FaultRulesLost, "restart the agent")
			late := s.run("late")
			require.Never(t, func() bool { return s.Agent.Labels(late)[0] != workload.LabelInit }, 2*time.Second, 50*time.Millisecond)

			require.NoError(t, s.Agent.Start())
			s.awaitGreen()
			s.requireVerdicts(t, true, false)
			s.eventually(func(c *assert.CollectT) { require.Contains(c, s.Agent.Labels(late), "netreap:nomad.job_id=late") })
		})
	}
}

func TestRulesThatAreTakenFromTheAgentComeBack(t *testing.T) {
	onEachAgent(t, func(t *testing.T, s *site) {
		s.guard()
		if s.Agent.PolicyDir == "" {
			_, err := agent.NewClient(s.Agent.Socket()).DeleteLabelled(t.Context(), policy.NameLabel("web"))
			require.NoError(t, err)
		} else {
			require.NoError(t, os.Remove(s.fileWith("friend")))
		}
		s.awaitVerdicts(true, false)
		s.awaitGreen()
	})
}

// fileWith finds the one policy file that holds text.
func (s *site) fileWith(text string) (found string) {
	s.eventually(func(c *assert.CollectT) {
		paths, err := filepath.Glob(filepath.Join(s.PolicyDir(), "netreap-??.yaml"))
		require.NoError(c, err)
		for _, path := range paths {
			if content, _ := os.ReadFile(path); strings.Contains(string(content), text) {
				found = path
			}
		}
		require.NotEmpty(c, found)
	})
	return found
}

func TestABackupInTheDirectoryKeepsNoRevokedRule(t *testing.T) {
	t.Parallel()
	s := newSite(t, 20)
	s.guard()
	content, err := os.ReadFile(s.fileWith("friend"))
	require.NoError(t, err)
	s.place("netreap-07.old.yaml", content)
	s.commit(putOp("web", allow("web", "stranger")))
	s.awaitVerdicts(false, true)
	s.awaitGreen()
	kept, err := os.ReadFile(filepath.Join(s.PolicyDir(), "netreap-07.old.yaml.ignored"))
	require.NoError(t, err)
	require.Equal(t, content, kept)
}

func TestAChangeIsConfirmedWithNoListOfAllRules(t *testing.T) {
	t.Parallel()
	s := newSite(t, 20)
	s.guard()
	// The first changes are confirmed by the list, until the agent's revision has stood still once.
	peer := 0
	s.eventually(func(c *assert.CollectT) {
		time.Sleep(3 * time.Second)
		before := s.Agent.Lists()
		for range 4 {
			peer++
			s.commit(putOp("web", allow("web", []string{"friend", "stranger"}[peer%2])))
			s.awaitCurrent()
			s.requireVerdicts(t, peer%2 == 0, peer%2 == 1)
		}
		require.Equal(c, before, s.Agent.Lists())
	})
}
