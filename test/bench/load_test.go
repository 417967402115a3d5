//go:build bench

package bench

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// timeColdLoad starts a contender on a node with no rules, and leaves it running.
func (r *rig) timeColdLoad(t *testing.T, c contender, set policySet) (o operator, took time.Duration) {
	t.Helper()
	r.clearNode(t)
	took = r.timeToOpen(t, set.ports, func() { o = r.start(t, c) })
	o.awaitReady(t)
	r.settle(t, o)
	return o, took
}

func (r *rig) timeOneImport(t *testing.T, set policySet) time.Duration {
	t.Helper()
	r.clearNode(t)
	give := r.direct(t, "floor", set.all...)
	// The probes go on while the agent writes its answer, as they do for an operator.
	given := make(chan error, 1)
	took := r.timeToOpen(t, set.ports, func() { go func() { given <- give() }() })
	require.NoError(t, <-given)
	return took
}

// timeReadyFiles is what the directory's layout costs the agent, with no operator at work.
func (r *rig) timeReadyFiles(t *testing.T, set policySet) time.Duration {
	t.Helper()
	r.clearNode(t)
	var files [fileCount][]stored
	for _, p := range set.all {
		files[fileOf(p.name)] = append(files[fileOf(p.name)], p)
	}
	var gives []func() error
	for i, policies := range files {
		gives = append(gives, r.direct(t, fmt.Sprint("floor-", i), policies...))
	}
	return r.timeToOpen(t, set.ports, func() {
		for _, give := range gives {
			require.NoError(t, give())
		}
	})
}

func (r *rig) coldLoad(t *testing.T) {
	set := newPolicySet(reps(policyCount))
	r.reset(t, set.all...)
	load := row{section: sectionCold, measure: r.release + ": cold load of 5,000 policies", unit: "ms"}
	cpu := row{section: sectionCold, measure: r.release + ": the operator's CPU time for it", unit: "ms"}
	files := row{section: sectionCold, measure: r.release + ": the same rules as 64 ready-made files", unit: "ms"}
	for range reps(3) {
		if !r.takesREST() {
			files.floor.add(r.timeReadyFiles(t, set))
		}
		load.floor.add(r.timeOneImport(t, set))
		for _, c := range r.contenders() {
			o, took := r.timeColdLoad(t, c, set)
			load.column(c).add(took)
			if o.pid != 0 {
				cpu.column(c).add(cpuTime(t, o.pid))
			}
			o.stop()
		}
	}
	target := 1.5
	if !r.takesREST() {
		// Every rule passes the agent's parser twice: netreap's copy, and then the agent's own.
		target = 2
	}
	load.goals = []goal{nearFloor(load.netreap, load.floor, target)}
	if load.baseline != nil {
		load.goals = append(load.goals, atLeast(load.baseline.median()/load.netreap.median(), 7, "× faster"))
	}
	results.add(t, load)
	if files.floor != nil {
		results.add(t, files)
	}
	results.add(t, cpu)
}

// changeGap is the shortest pause between single changes. Within it, an operator starts to ask the agent about the last.
const changeGap = 60 * time.Millisecond

func (r *rig) oneChange(t *testing.T) {
	set := newPolicySet(reps(policyCount))
	change := row{section: sectionChange, measure: r.release + ": one policy changed among 5,000", unit: "ms"}
	cpu := row{section: sectionChange, measure: r.release + ": the agent's CPU time for it, confirmation included", unit: "ms"}
	// series times changes that each make a policy open a new port.
	series := func(into, agentCPU *samples, prepare func(stored) func() error) {
		for i := range reps(100) {
			before := cpuTime(t, r.node.Agent.Pid())
			port := uint16(firstChangePort + r.next())
			apply := prepare(stored{set.all[set.plain[i%fileCount]].name, opening(port)})
			into.add(r.timeToOpen(t, []uint16{port}, func() { require.NoError(t, apply()) }))
			time.Sleep(changeGap)
			awaitIdleFor(t, changeGap/2, r.node.Agent.Pid())
			agentCPU.add(cpuTime(t, r.node.Agent.Pid()) - before)
			// Agent 1.20 imports on a tick of 10 ms, which the changes must not keep in step with.
			time.Sleep(rand.N(10 * time.Millisecond))
		}
	}
	for _, c := range r.contenders() {
		r.reset(t, set.all...)
		o := r.load(t, c, set)
		series(change.column(c), cpu.column(c), func(p stored) func() error {
			return func() error {
				_, err := r.Etcd.Put(t.Context(), policyKey(p.name), p.text)
				return err
			}
		})
		r.settle(t, o)
		o.stop()
		if !c.isBaseline {
			series(&change.floor, &cpu.floor, func(p stored) func() error { return r.direct(t, "floor", p) })
		}
	}
	tail := row{section: sectionChange, measure: r.release + ": the same, p99", unit: "ms",
		netreap: change.netreap.p99(), floor: change.floor.p99(), baseline: change.baseline.p99()}
	for _, row := range []row{change, tail} {
		row.goals = []goal{nearFloor(row.netreap, row.floor, 2)}
		results.add(t, row)
	}
	cpu.goals = []goal{nearFloor(cpu.netreap, cpu.floor, 4)}
	results.add(t, cpu)
}

func (r *rig) tenTimesPolicies(t *testing.T) {
	var took, memory [2]samples
	var floor samples
	for i, count := range []int{policyCount, 10 * policyCount} {
		set := newPolicySet(reps(count))
		r.reset(t, set.all...)
		if count > policyCount {
			floor.add(r.timeOneImport(t, set))
		}
		o, d := r.timeColdLoad(t, netreap(), set)
		took[i].add(d)
		memory[i] = samples{ownMemory(t, o.pid)}
		o.stop()
	}
	results.add(t, row{section: sectionScale, measure: r.release + ": cold load of 50,000 policies", unit: "ms", netreap: took[1], floor: floor,
		goals: []goal{atMost(took[1].median()/took[0].median(), 12, "× that of 5,000")}})
	results.add(t, row{section: sectionScale, measure: r.release + ": own memory right after it", unit: "MiB", netreap: memory[1],
		goals: []goal{atMost(memory[1].median()/memory[0].median(), 12, "× that of 5,000")}})
}
