package sim_test

import (
	"fmt"
	"math"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/history"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/workload"
)

func TestInvariant1NeverDeleteOnPartialKnowledge(t *testing.T) {
	onEachAgent(t, func(t *testing.T, s *site) {
		s.commit(putOp("web", allow("web", "friend")))
		s.restartOperator()
		s.awaitVerdicts(true, false)

		s.Nomad.SetStatus(s.stranger, "complete")
		s.Nomad.SetStatus(s.friend, "lost")
		require.NoError(t, s.StopOperator())
		s.etcd.Stop()
		for code, text := range map[int]string{http.StatusForbidden: "Permission denied", http.StatusInternalServerError: "No cluster leader", http.StatusNotFound: "no such route"} {
			s.Nomad.Fail(code, text)
			s.restartOperator("--gc-interval=10ms", "--gc-grace=10ms")
			asked := len(s.Nomad.Requests())
			s.eventually(func(c *assert.CollectT) { require.Greater(c, len(s.Nomad.Requests()), asked+30) })
			s.awaitLog("Housekeeping stops short")
			s.requireVerdicts(t, true, false)
		}

		s.Nomad.Fail(0, "")
		s.eventually(func(c *assert.CollectT) { require.Nil(c, s.Agent.Labels(s.stranger)) })
		require.NotNil(t, s.Agent.Labels(s.friend), "a lost allocation may still run")

		require.NoError(t, s.StopOperator())
		for _, id := range []string{s.web, s.friend, s.stranger} {
			s.Nomad.SetStatus(id, "")
		}
		s.restartOperator("--gc-interval=10ms", "--gc-grace=10ms")
		s.awaitLog("may have lost its state")
		require.NotNil(t, s.Agent.Labels(s.web))
	})
}

func TestInvariant2NoGapInEnforcement(t *testing.T) {
	onEachAgent(t, func(t *testing.T, s *site) {
		s.commit(putOp("0", allow("web", "friend")))
		s.restartOperator()
		s.awaitVerdicts(true, false)
		s.awaitCurrent()
		s.Agent.Record()

		// The agent's every state is judged, however short. A recorded delete has no grace period to hide a wrong order in.
		for i := range 4 {
			old, next := putOp(fmt.Sprint(i), ""), putOp(fmt.Sprint(i+1), allow("web", "friend"))
			s.commit(deleteOp(fmt.Sprint(i)), history.Tombstone(old.Key, math.MaxInt32), next)
			s.awaitCurrent()
			s.commit(putOp(fmt.Sprint(i+1), strings.Replace(allow("web", "friend"), "[{", `[{"description":"edited",`, 1)))
			s.awaitCurrent()
		}
		s.restartOperator()
		s.awaitCurrent()
		require.NoError(t, s.StopOperator())
		for from, want := range map[string]bool{s.friend: true, s.stranger: false} {
			verdicts, err := s.Agent.Allowed(from, s.web, 80)
			require.NoError(t, err)
			require.Greater(t, len(verdicts), 8)
			require.NotContains(t, verdicts, !want)
		}

		s.commit(deleteOp("4"))
		s.restartOperator()
		s.awaitVerdicts(true, true)
	})
}

func TestInvariant3OneBadItemHurtsOnlyItself(t *testing.T) {
	onEachAgent(t, func(t *testing.T, s *site) {
		s.commit(putOp("web", allow("web", "friend")))
		s.restartOperator()
		s.awaitVerdicts(true, false)

		require.NoError(t, s.Agent.AddEndpoint("ffffffff-ffff-4fff-8fff-ffffffffffff"))
		late := s.run("late")
		s.commit(putOp("web", strings.Replace(allow("web", "friend"), "fromEndpoints", "fromEndpoint", 1)), putOp("new", "[{"))
		s.awaitCurrent()
		s.eventually(func(c *assert.CollectT) { require.Contains(c, s.Agent.Labels(late), "netreap:nomad.job_id=late") })

		require.NoError(t, s.StopOperator())
		require.NoError(t, s.Agent.Start())
		s.restartOperator()
		s.awaitCurrent()
		s.requireVerdicts(t, true, false)
		require.Equal(t, map[string]string{putOp("web", "").Key: report.EnforcingLastGood, putOp("new", "").Key: report.EnforcingNothing}, s.enforcing())

		s.commit(putOp("other", allow("web", "stranger")))
		s.awaitVerdicts(true, true)
	})
}

func TestInvariant3HoldsForAPolicyThatOnlyTheAgentRefuses(t *testing.T) {
	t.Parallel()
	s := newSite(t, 15)
	s.Agent.Stop()
	s.Agent.Refuses = "poison"
	require.NoError(t, s.Agent.Start())
	s.commit(putOp("web", allow("web", "friend")), putOp("new", allow("poison", "friend")), putOp("other", allow("other", "friend")))
	s.restartOperator()
	s.awaitVerdicts(true, false)

	s.commit(putOp("web", allow("web", "poison")))
	s.awaitCurrent()
	require.NoError(t, s.StopOperator())
	require.NoError(t, s.Agent.Start())
	s.restartOperator()
	s.awaitCurrent()
	s.requireVerdicts(t, true, false)
	require.Equal(t, map[string]string{putOp("web", "").Key: report.EnforcingLastGood, putOp("new", "").Key: report.EnforcingNothing}, s.enforcing())

	s.commit(putOp("web", allow("web", "stranger")), deleteOp("new"))
	s.awaitVerdicts(false, true)
	s.awaitCurrent()
	require.Empty(t, s.enforcing())
}

func TestInvariant6OutliveEveryDependency(t *testing.T) {
	onEachAgent(t, func(t *testing.T, s *site) {
		s.commit(putOp("web", allow("web", "friend")))
		s.Agent.Stop()
		s.etcd.Stop()
		s.Nomad.Fail(http.StatusInternalServerError, "No cluster leader")
		s.restartOperator()
		s.awaitLog("Waiting for the agent")
		require.NoError(t, s.Agent.Start())
		s.etcd.Start()
		s.Nomad.Fail(0, "")
		s.awaitVerdicts(true, false)
		s.awaitCurrent()

		// An agent that takes REST forgets its rules, and gets them back with no store.
		s.etcd.Stop()
		require.NoError(t, s.Agent.Start())
		s.awaitVerdicts(true, false)
		s.etcd.Start()
		s.commit(putOp("web", allow("web", "stranger")))
		s.awaitVerdicts(false, true)
	})
}

func TestInvariant7AtRestNoWrites(t *testing.T) {
	onEachAgent(t, func(t *testing.T, s *site) {
		s.commit(putOp("web", allow("web", "friend")), putOp("a, b", allow("other", "friend")))
		s.restartOperator()
		s.awaitVerdicts(true, false)
		s.awaitCurrent()
		require.NoError(t, s.StopOperator())
		writes := s.Agent.Writes()
		require.Positive(t, writes)

		s.restartOperator()
		s.awaitCurrent()
		require.NoError(t, s.StopOperator())
		require.Equal(t, writes, s.Agent.Writes())
	})
}

func TestInvariant8ANodesCostFollowsItsOwnWork(t *testing.T) {
	t.Parallel()
	s := newSite(t, 20)
	for i := range 100 {
		s.Nomad.Place(workload.Job{ID: fmt.Sprint("no-endpoint-", i), TaskGroups: []workload.Group{{Name: "main"}}})
	}
	s.restartOperator("--role=node")
	s.awaitVerdicts(true, true)
	s.awaitCurrent()
	require.ElementsMatch(t, []string{"/v1/agent/self", "/v1/regions", "/v1/allocation/" + s.web, "/v1/allocation/" + s.friend, "/v1/allocation/" + s.stranger}, s.Nomad.Requests())
	candidates, _, err := s.kv.List(t.Context(), cluster.Election())
	require.NoError(t, err)
	require.Empty(t, candidates, "--role node never campaigns")
}

func TestInvariant12PoliciesBeforeLabels(t *testing.T) {
	onEachAgent(t, func(t *testing.T, s *site) {
		s.commit(putOp("web", allow("web", "friend")))
		s.etcd.Stop()
		s.restartOperator()
		s.awaitLog("what is enforced stays")
		require.Contains(t, s.Nomad.Requests(), "/v1/allocation/"+s.web)
		require.Equal(t, []string{workload.LabelInit}, s.Agent.Labels(s.web))
		s.etcd.Start()
		s.awaitVerdicts(true, false)
		s.awaitCurrent()

		// Having once had a full set, the node labels with no store.
		require.NoError(t, s.StopOperator())
		s.etcd.Stop()
		require.NoError(t, s.Agent.Start())
		s.stranger = s.run("stranger")
		s.restartOperator()
		s.awaitVerdicts(true, false)
	})
}

func TestAWipeIsHeldUntilConfirmed(t *testing.T) {
	onEachAgent(t, func(t *testing.T, s *site) {
		puts, deletes := []store.Op{putOp("web", allow("web", "friend"))}, []store.Op{deleteOp("web")}
		for i := range 20 {
			puts, deletes = append(puts, putOp(fmt.Sprint(i), allow("other", "friend"))), append(deletes, deleteOp(fmt.Sprint(i)))
		}
		s.commit(puts...)
		s.restartOperator()
		s.awaitVerdicts(true, false)
		awaitHeld := func(count int) {
			s.eventually(func(c *assert.CollectT) {
				holds := s.report(c).Holds
				require.Len(c, holds, 1)
				require.Equal(c, count, holds[0].Count)
			})
			s.requireVerdicts(t, true, false)
		}
		s.commit(deletes...)
		awaitHeld(21)
		s.restartOperator()
		awaitHeld(21)
		s.commit(puts[2:]...)
		awaitHeld(2)

		out, err := s.Command(s.binary, "confirm").CombinedOutput()
		require.NoError(t, err, "%s", out)
		s.awaitVerdicts(true, true)
		s.awaitCurrent()

		args := []string{"policy", "delete"}
		for i := 1; i < 20; i++ {
			args = append(args, fmt.Sprint(i))
		}
		out, err = s.Command(s.binary, args...).CombinedOutput()
		require.NoError(t, err, "%s", out)
		s.awaitCurrent()
		require.Zero(t, s.report(t).Policies, "deletes by `netreap policy` are not limited")
	})
}

func TestRulesOfTheOlderNetreapAreAdopted(t *testing.T) {
	t.Parallel()
	s := newSite(t, 15)
	s.commit(putOp("web", allow("web", "friend")), putOp("stale", allow("web", "stranger")))
	s.restartOperator()
	s.awaitVerdicts(true, true)
	require.NoError(t, s.StopOperator())

	// What is left is what the older Netreap leaves: labelled rules, and no files.
	require.NoError(t, os.RemoveAll(s.PolicyDir()))
	s.commit(putOp("web", "broken"), deleteOp("stale"))
	s.restartOperator()
	s.awaitVerdicts(true, false)
	s.awaitCurrent()
	s.requireVerdicts(t, true, false)
}

func TestOldFilesDoNotUndoNewerRules(t *testing.T) {
	t.Parallel()
	s := newSite(t, 15)
	s.commit(putOp("web", allow("web", "stranger")), putOp("gone", allow("web", "stranger")))
	s.restartOperator()
	s.awaitVerdicts(false, true)
	require.NoError(t, s.StopOperator())

	s.commit(putOp("web", allow("web", "friend")), deleteOp("gone"))
	s.restartOperator("--policy-dir", t.TempDir())
	s.awaitVerdicts(true, false)
	s.awaitCurrent()
	require.NoError(t, s.StopOperator())

	writes := s.Agent.Writes()
	s.restartOperator()
	s.awaitCurrent()
	require.Equal(t, writes, s.Agent.Writes())
}

func TestTheDirectoryIsLeftAloneWhileTheAgentIsAway(t *testing.T) {
	t.Parallel()
	s := newSite(t, 20)
	s.commit(putOp("web", allow("web", "friend")))
	s.restartOperator()
	s.awaitVerdicts(true, false)
	s.Agent.Stop()
	s.commit(putOp("web", allow("web", "stranger")))
	s.awaitLog("left as it is")
	s.requireVerdicts(t, true, false)
	require.NoError(t, s.Agent.Start())
	s.awaitVerdicts(false, true)
}

func TestTheLeaderPutsItsReportBack(t *testing.T) {
	t.Parallel()
	s := newSite(t, 20)
	s.restartOperator()
	for range 2 {
		s.eventually(func(c *assert.CollectT) {
			entry, err := s.kv.Get(t.Context(), cluster.LeaderReport())
			require.NoError(c, err)
			require.Contains(c, string(entry.Value), `"simulated"`)
		})
		s.commit(store.Op{Key: cluster.LeaderReport(), Value: []byte(`{"name":"an earlier leader"}`)})
	}
}

func TestAnAgentWithNoWayInNamesTheFlag(t *testing.T) {
	t.Parallel()
	s := newSite(t, 20)
	s.Agent.Stop()
	s.Agent.PolicyDir = ""
	require.NoError(t, s.Agent.Start())
	cmd := s.Command(s.binary)
	out, err := cmd.CombinedOutput()
	require.Error(t, err)
	require.Equal(t, 2, cmd.ProcessState.ExitCode())
	require.Contains(t, string(out), "--static-cnp-path")
}

func TestTheOlderCommandLineWorks(t *testing.T) {
	t.Parallel()
	s := newSite(t, 15)
	s.commit(store.Op{Key: "mine/web", Value: []byte(allow("web", "friend"))}, store.Op{Key: "my-key", Value: []byte(allow("web", "nobody"))})
	id, err := s.Run("stamped", map[string]string{"deploy_time": "now", "tier": "web"})
	require.NoError(t, err)
	s.restartOperator("-debug", "--p", "mine", "-k=my-key", "-c", "172.16.0.0/16", "-e", "a", "--exclude-tag=b", "-labels", "nomad:!deploy_time",
		"--kvstore", "etcd", "--kvstore-opts", fmt.Sprintf(`{"etcd.address":%q}`, s.etcd.URL))
	s.awaitVerdicts(true, false)
	s.awaitLog("--cilium-cidr")
	s.eventually(func(c *assert.CollectT) {
		require.Equal(c, 2, s.report(c).Policies)
		require.Contains(c, s.Agent.Labels(id), "nomad:tier=web")
	})
	require.NotContains(t, s.Agent.Labels(id), "nomad:deploy_time=now")
}
