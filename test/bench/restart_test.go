//go:build bench

package bench

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func (r *rig) operatorRestart(t *testing.T) {
	set := newPolicySet(reps(policyCount))
	writes := row{section: sectionRestart, measure: r.release + ": restart with 5,000 policies: writes to the agent"}
	ready := row{section: sectionRestart, measure: r.release + ": the same, start to ready", unit: "ms"}
	for _, c := range r.contenders() {
		r.reset(t, set.all...)
		o := r.load(t, c, set)
		for range reps(3) {
			o.stop()
			before := r.revision(t)
			awaitIdle(t, r.node.Agent.Pid())
			start := time.Now()
			o = r.start(t, c)
			o.awaitReady(t)
			ready.column(c).add(time.Since(start))
			r.settle(t, o)
			*writes.column(c) = append(*writes.column(c), float64(r.revision(t)-before))
		}
		o.stop()
	}
	writes.goals = []goal{atMost(slices.Max(writes.netreap), 0, " at worst")}
	if ready.baseline != nil {
		ready.goals = []goal{atLeast(ready.baseline.median()/ready.netreap.median(), 1, "× faster")}
	}
	results.add(t, writes)
	results.add(t, ready)
}

// baselineWatch is how long the baseline is given to send the rules again.
const baselineWatch = 5 * time.Second

// agentRestart measures for how long a forbidden port is open.
func (r *rig) agentRestart(t *testing.T) {
	set := newPolicySet(reps(policyCount))
	// With its default flags, an agent that has no rules allows everything.
	r.node.Agent.Args = slices.DeleteFunc(r.node.Agent.Args, func(arg string) bool { return arg == denyByDefault })
	restart := func(meanwhile func()) (open time.Duration, stillOpen bool) {
		require.False(t, r.isOpen(t, forbiddenPort))
		p := r.probe(t, forbiddenPort)
		defer p.stop()
		require.NoError(t, r.node.Agent.Stop())
		require.NoError(t, r.node.Agent.Launch())
		meanwhile()
		require.NoError(t, r.node.Agent.Ready(t.Context()))
		awaitIdle(t, r.node.Agent.Pid())
		p.stop()
		if p.first.IsZero() {
			return 0, false
		}
		return p.last.Sub(p.first) + probeEvery, time.Since(p.last) < 100*time.Millisecond
	}
	gap := row{section: sectionAgentRestart, measure: r.release + ": agent restarted with 5,000 policies: time with no rules", unit: "ms"}

	r.reset(t, set.all...)
	o := r.load(t, netreap(), set)
	for range reps(3) {
		open, stillOpen := restart(func() {
			await(t, "the rules", 100*time.Millisecond, func() bool { return r.hasRules(t) })
		})
		require.False(t, stillOpen)
		gap.netreap.add(open)
	}
	o.stop()
	give := r.direct(t, "floor", set.all...)
	for range reps(3) {
		open, stillOpen := restart(func() {
			await(t, "the agent's socket", 5*time.Millisecond, func() bool { _, err := r.agent.Run(); return err == nil })
			await(t, "the agent's API", 5*time.Millisecond, func() bool { return give() == nil })
		})
		require.False(t, stillOpen)
		gap.floor.add(open)
	}
	gap.goals = []goal{atMost(gap.netreap.median(), 0, " ms")}
	if gap.floor.median() > 0 {
		gap.goals = []goal{nearFloor(gap.netreap, gap.floor, 1.5)}
	}

	r.reset(t, set.all...)
	r.load(t, baseline(), set)
	open, stillOpen := restart(func() {
		require.NoError(t, r.node.Agent.Ready(t.Context()))
		time.Sleep(baselineWatch)
	})
	gap.baseline.add(open)
	if stillOpen {
		gap.measure += " (the baseline's had not ended when the probes did)"
	}
	results.add(t, gap)
}

// hasRules asks in a way that is cheap for the agent: each import of rules moves its endpoints past revision 1.
func (r *rig) hasRules(t *testing.T) bool {
	endpoints, _ := r.agent.Endpoints(t.Context()) // A starting agent refuses.
	for _, e := range endpoints {
		if e.ContainerID == r.target.ID {
			return e.State == "ready" && e.PolicyRevision > 1
		}
	}
	return false
}
