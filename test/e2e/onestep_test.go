//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/test/lab"
	"github.com/netreap/netreap/test/tools"
)

// TestOneStep shows invariant 13 on real packets: a connection that has the same
// verdict before and after `netreap policy apply` has it throughout.
// NETREAP_E2E_APPLIES sets how many applies each case makes. The operator is killed a fifth as often.
func TestOneStep(t *testing.T) {
	applies, err := strconv.Atoi(cmp.Or(os.Getenv("NETREAP_E2E_APPLIES"), "50"))
	require.True(t, err == nil && applies > 0, "NETREAP_E2E_APPLIES must be a whole number above 0")
	for name, opts := range map[string]lab.Options{
		"1.20": {},
		// By default 1.15 takes up changes once a second, which would hide most gaps.
		"1.15": {Agent: lab.Cilium115, AgentFlags: []string{"--policy-trigger-interval=10ms"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			opts.Nodes, opts.WithConsul = 1, true
			l := lab.Start(t, opts)
			for _, source := range stepSources() {
				t.Run(source.name, func(t *testing.T) {
					s := startStepSite(t, l, source)
					t.Run("alone", func(t *testing.T) { s.testApplies(t, false, applies) })
					t.Run("among-300", func(t *testing.T) { s.testApplies(t, true, applies) })
					t.Run("operator-killed", func(t *testing.T) { s.testOperatorKilled(t, max(2, applies/5)) })
					t.Run("apply-killed", s.testApplyKilled)
					if source.home == inVariables {
						t.Run("leader-killed", s.testLeaderKilled)
					}
					s.clear(t)
				})
			}
			t.Run("released", func(t *testing.T) { testBesideReleased(t, l) })
		})
	}
}

func (s *stepSite) testApplies(t *testing.T, crowded bool, applies int) {
	s.hold(t, crowded, func() {
		for range applies {
			s.finish(t, s.move(t)...)
		}
	})
	s.requireSpread(t)
}

// store runs an apply, and does not wait for the nodes.
func (s *stepSite) store(t *testing.T, args ...string) {
	t.Helper()
	out, err := s.Hub.Netreap(t.Context(), s.command(args...)...)
	require.NoError(t, err, out)
}

// testOperatorKilled counts only the kills that come after the change is stored, and before the node has reported it.
func (s *stepSite) testOperatorKilled(t *testing.T, kills int) {
	random := rand.New(rand.NewPCG(13, uint64(s.source.home)))
	s.hold(t, true, func() {
		s.store(t, s.move(t)...)
		stored := time.Now()
		s.finish(t, "status")
		step := time.Since(stored)

		for inside := 0; inside < kills; {
			s.store(t, s.move(t)...)
			delay := time.Duration(random.Float64() * float64(step))
			time.Sleep(delay)
			require.NoError(t, s.operator.Kill())
			out, err := s.Hub.Netreap(t.Context(), s.command("status", "--wait", "--timeout=1ms")...)
			if exit, behind := errors.AsType[*exec.ExitError](err); behind {
				require.Equal(t, 1, exit.ExitCode(), "%v\n%s", err, out)
				t.Logf("killed %v into a step of about %v", delay.Round(time.Millisecond), step.Round(time.Millisecond))
				inside++
			} else {
				require.NoError(t, err, out)
				require.Greater(t, delay, time.Millisecond, "the node is done as soon as the apply is")
				step = delay
			}
			require.NoError(t, s.operator.Launch())
			s.finish(t, "status")
		}
	})
}

// killHalfWay starts a move, and kills it between the two policies of a scenario.
func (s *stepSite) killHalfWay(t *testing.T) {
	const first, last, tries = "a-deny", "z-deny", 10
	for range tries {
		firstBefore, lastBefore := s.revision(t, first), s.revision(t, last)
		apply, err := s.Hub.SpawnNetreap("apply", s.command(s.move(t)...)...)
		require.NoError(t, err)
		for apply.Running() && s.revision(t, first) == firstBefore {
			time.Sleep(time.Millisecond)
		}
		require.NoError(t, apply.Kill())
		require.NotEqual(t, firstBefore, s.revision(t, first), apply.Log())
		if s.revision(t, last) == lastBefore {
			return
		}
		s.finish(t, s.files(t)...)
	}
	require.Fail(t, "every apply was done before it could be killed")
}

func (s *stepSite) testApplyKilled(t *testing.T) {
	s.hold(t, true, func() {
		s.killHalfWay(t)
		s.set.unrelated++
		args := s.files(t)
		s.store(t, "apply", filepath.Join(args[len(args)-1], "unrelated.json"))
		awaitVerdicts(t, passes(s.jobs["caller"], s.jobs["web"], firstUnrelatedPort+s.set.unrelated))
		s.probes.send(t, policySet{side: 1 - s.set.side}.canaryFlows())

		s.probes.nextApply()
		s.finish(t, args...)
	})
}

// killLeaderMirroring makes a move, and kills the leader once it has mirrored a part.
// It says whether that was before the last part.
func (s *stepSite) killLeaderMirroring(t *testing.T) (halfWay bool) {
	ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
	defer cancel()
	mirror := keys.Cluster(keys.DefaultCluster).Mirror()
	written := s.Etcd.Watch(ctx, mirror+"default/a-deny")
	apply, err := s.Hub.SpawnNetreap("apply", s.command(s.move(t)...)...)
	require.NoError(t, err)
	require.NotEmpty(t, (<-written).Events, "nothing was mirrored")
	require.NoError(t, s.leader.Kill())
	require.NoError(t, apply.Wait(ctx), apply.Log())
	// The last write of a move is the removal of this policy.
	left, err := s.Etcd.Get(ctx, mirror+"default/z-"+cacheJob(1-s.set.side), clientv3.WithCountOnly())
	require.NoError(t, err)
	return left.Count > 0
}

// replaceLeaderHalfWay kills the leader while it mirrors a move, and starts binary in its place to mirror the rest.
func (s *stepSite) replaceLeaderHalfWay(t *testing.T, binary string, finish func()) {
	const tries = 10
	for range tries {
		halfWay := s.killLeaderMirroring(t)
		if halfWay {
			s.leader.Args[0] = binary
		}
		require.NoError(t, s.leader.Launch())
		if finish(); halfWay {
			return
		}
	}
	require.Fail(t, "every mirror was done before its leader could be killed")
}

func (s *stepSite) testLeaderKilled(t *testing.T) {
	s.hold(t, true, func() { s.replaceLeaderHalfWay(t, s.leader.Args[0], func() { s.finish(t, "status") }) })
}

// testBesideReleased adds a node that runs the last release, which knows no journal. It must get every change, and disturb no other node.
func testBesideReleased(t *testing.T, l *lab.Lab) {
	released, err := tools.ReleasedBinary()
	require.NoError(t, err)
	node, err := l.NewNode(t.Context())
	require.NoError(t, err)
	require.NoError(t, node.Start(t.Context()))

	for _, source := range stepSources() {
		t.Run(source.name, func(t *testing.T) {
			s := startStepSite(t, l, source)
			s.spawn(t, node.Host, released, "--role=node")
			s.nodes++
			s.run(t, lab.Job{ID: "remote", Node: node})
			requireSide := func() {
				remote := s.jobs["remote"]
				requireVerdicts(t, passes(l.Hub, remote, lab.Ports[s.set.side]), blocked(l.Hub, remote, lab.Ports[1-s.set.side]))
			}
			s.hold(t, true, func() {
				s.finish(t, s.move(t)...)
				requireSide()
				s.killHalfWay(t)
				s.finish(t, s.files(t)...)
				requireSide()
			})
			if source.home == inVariables {
				// A leader of the last release does not mirror a change as one step, but must get past the journal that a newer leader left.
				s.replaceLeaderHalfWay(t, released, func() { s.await(t, "status") })
				requireSide()
			}
			s.clear(t)
		})
	}
}
