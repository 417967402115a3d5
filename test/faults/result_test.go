//go:build faults

package faults

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

type invariant string

const (
	refusedStaysOut invariant = "no refused probe passes"
	allowedPasses   invariant = "no allowed probe fails"
	aliveStays      invariant = "nothing alive is removed"
	agentLives      invariant = "the agent never crashes"
	converges       invariant = "all converges within 30 s"
	harmShows       invariant = "a harm is mended or shown within 30 s, and clears"
	greenIsTrue     invariant = "a node that is called enforcing is"
	policiesFirst   invariant = "a node without rules gives no labels"
	namesWork       invariant = "a call by name gets the verdict of its instances"
	noLockOut       invariant = "no policy cuts a node off from its own repair"
)

// result is what a run saw. It is safe for concurrent use.
type result struct {
	probes, policyChanges, jobs atomic.Int64
	// byName counts the probes that looked a name up first, and unresolved the look-ups that failed while no operator ran.
	byName, unresolved atomic.Int64
	// atAgentStart counts the calls by name that failed as the caller's agent was loading its services.
	atAgentStart atomic.Int64
	// excused counts wrong verdicts on an exposed node.
	excused atomic.Int64
	// greens counts the times that `policy status` called a node enforcing, and greenProbes the probes that followed.
	greens, greenProbes atomic.Int64

	// logf tells of each breach when it is first seen, since a run can take hours.
	logf func(format string, args ...any)

	mu       sync.Mutex
	round    string
	injected map[string]int
	sizes    map[int]int
	settling []time.Duration
	breaches []*breach
	// harms says what came of each, and how soon.
	harms []string
	// longestLie is the longest time for which a node was called enforcing while its verdicts were wrong, by what is allowed.
	longestLie map[time.Duration]time.Duration
}

// breach is one invariant broken in one round.
type breach struct {
	invariant    invariant
	round, first string
	at, last     time.Time
	times        int
}

func newResult(t *testing.T) *result {
	return &result{logf: t.Logf, round: "before any fault", injected: map[string]int{}, sizes: map[int]int{}, longestLie: map[time.Duration]time.Duration{}}
}

func (r *result) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

func (r *result) breach(i invariant, format string, args ...any) {
	r.update(func() {
		at := slices.IndexFunc(r.breaches, func(b *breach) bool { return b.invariant == i && b.round == r.round })
		if at < 0 {
			at = len(r.breaches)
			r.breaches = append(r.breaches, &breach{invariant: i, round: r.round, first: fmt.Sprintf(format, args...), at: time.Now()})
			r.logf("BROKEN %q in %s: %s", i, r.round, r.breaches[at].first)
		}
		r.breaches[at].times++
		r.breaches[at].last = time.Now()
	})
}

func (r *result) broken() (broken []invariant) {
	r.update(func() {
		for _, b := range r.breaches {
			broken = append(broken, b.invariant)
		}
	})
	slices.Sort(broken)
	return slices.Compact(broken)
}

func (r *result) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var text strings.Builder
	line := func(format string, args ...any) { text.WriteString("\n" + fmt.Sprintf(format, args...)) }
	total := 0
	for _, name := range slices.Sorted(maps.Keys(r.injected)) {
		line("%4d  %s", r.injected[name], name)
		total += r.injected[name]
	}
	line("%4d  faults injected", total)
	for _, size := range slices.Sorted(maps.Keys(r.sizes)) {
		line("%4d  rounds of %d", r.sizes[size], size)
	}
	line("%d probes, %d policy changes, %d jobs started", r.probes.Load(), r.policyChanges.Load(), r.jobs.Load())
	if n := r.byName.Load(); n > 0 {
		line("%d probes by name; %d look-ups failed in rounds that took both operators, and %d calls as an agent started", n, r.unresolved.Load(), r.atAgentStart.Load())
	}
	if times := slices.Sorted(slices.Values(r.settling)); len(times) > 0 {
		line("convergence: median %.1f s, longest %.1f s", times[len(times)/2].Seconds(), times[len(times)-1].Seconds())
	}
	if n := r.excused.Load(); n > 0 {
		line("%d wrong verdicts under a harm, or while a restarted Cilium 1.15 had lost its rules", n)
	}
	for _, harm := range r.harms {
		line("%s", harm)
	}
	line("%d times a node was called enforcing, and %d probes followed", r.greens.Load(), r.greenProbes.Load())
	for _, allowed := range []time.Duration{toNotice, toNotice + lease} {
		line("that was wrong for at most %.1f s where %.0f s are allowed", r.longestLie[allowed].Seconds(), allowed.Seconds())
	}
	line("%d breaches of an invariant", len(r.breaches))
	for _, b := range r.breaches {
		line("BROKEN %q in %s, %d times from %s to %s: %s", b.invariant, b.round, b.times, b.at.Format(time.StampMilli), b.last.Format(time.StampMilli), b.first)
	}
	return text.String()
}
