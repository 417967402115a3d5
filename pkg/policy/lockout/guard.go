package lockout

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/netreap/netreap/pkg/report"
)

const (
	// lookInterval is how often the rules in force are checked against the servers' current addresses.
	lookInterval = 10 * time.Second
	// firstPause and longestPause bound the time between two tries, each of which changes the rules for a moment.
	firstPause, longestPause = 10 * time.Second, 30 * time.Minute
)

// Node is what a Guard asks of the node that it guards.
type Node interface {
	// Survey finds out what the node needs now.
	Survey(context.Context) Site
	// Silent opens fresh connections, and names the needs that get no answer.
	Silent(context.Context, []Need) []string
	// Enforce hands host rules to the agent, or with an error none of them.
	Enforce(context.Context, Set) error
	// Realised waits until the datapath has them.
	Realised(context.Context) error
	// Report shows faults at once, in place of Guard.Faults, until Move returns.
	Report([]report.Fault)
	Save(Memory) error
	Now() time.Time
}

// Memory is the state of a Guard that must survive a restart of the operator. Its JSON is a stored format.
type Memory struct {
	// Trial is a change that is being made, and the needs that answered just before it.
	Trial *Doubt `json:"trial,omitempty"`
	// Doubt is the needs that have not answered since the egress rules changed.
	Doubt  *Doubt  `json:"doubt,omitempty"`
	Undone *Undone `json:"undone,omitempty"`
}

// Doubt is the host rules to go back to if one of the needs is silent.
type Doubt struct {
	Before Set      `json:"before"`
	Needs  []string `json:"needs"`
}

// Undone is host rules under which a need was silent, and without which it answered.
// Its server may have come back at that very moment, so they are tried again.
type Undone struct {
	Fingerprint string        `json:"fingerprint"`
	Need        string        `json:"need"`
	Pause       time.Duration `json:"pause"`
	Retry       time.Time     `json:"retry"`
}

// Guard moves a node's host rules towards the wanted ones. It is not safe for concurrent use.
type Guard struct {
	node     Node
	log      *slog.Logger
	memory   Memory
	enforced Set

	// judged is the wanted rules that refusals are about, and due is when they are judged again.
	judged   Set
	refusals []Refusal
	due      time.Time
	// rescueAfter spaces the tries during an outage.
	rescueAfter time.Time
	rescuePause time.Duration
	// wasBlind says that at the last look the rules in force seemed to cut a need that has no address.
	wasBlind bool
}

// NewGuard starts from the host rules that the agent has.
func NewGuard(node Node, log *slog.Logger, memory Memory, enforced Set) *Guard {
	return &Guard{node: node, log: log, memory: memory, enforced: enforced}
}

// Due is when Move has work to do with no change to the wanted rules.
func (g *Guard) Due() time.Time { return g.due }

// Enforced is the host rules that the agent has.
func (g *Guard) Enforced() Set { return g.enforced }

// Move enforces as much of wanted as leaves the node within reach of its needs.
func (g *Guard) Move(ctx context.Context, wanted Set) error {
	if wanted.equal(g.judged) && g.node.Now().Before(g.due) {
		return nil
	}
	g.due = time.Time{}
	if takenBack := wanted.equal(g.enforced) && g.judged != nil && !wanted.equal(g.judged); takenBack && g.memory.Undone != nil {
		if err := g.remember(ctx, func(m *Memory) { m.Undone = nil }); err != nil {
			return err
		}
	}
	if err := g.move(ctx, wanted); err != nil {
		return err
	}
	g.judged, g.due = wanted, g.node.Now().Add(lookInterval)
	return nil
}

func (g *Guard) move(ctx context.Context, wanted Set) error {
	if wanted.equal(g.enforced) && g.memory.Trial == nil && g.memory.Doubt == nil && !wanted.governsEgress() {
		g.refusals = nil
		return nil
	}
	site := g.node.Survey(ctx)
	if g.memory.Trial != nil {
		if err := g.conclude(ctx, site); err != nil {
			return err
		}
	}
	if err := g.rescue(ctx, site); err != nil {
		return err
	}
	if err := g.rescueBlindly(ctx, site); err != nil {
		return err
	}
	var next Set
	next, g.refusals = site.Admit(g.enforced, wanted)
	if undone := g.memory.Undone; next.equal(g.enforced) || undone.is(next) && g.node.Now().Before(undone.Retry) {
		return nil
	}
	// The trial is noted first, so that the next operator goes on with it.
	trial := g.memory.Trial
	if trial == nil {
		trial = &Doubt{g.enforced, without(names(site.Needs), g.node.Silent(ctx, site.Needs))}
	}
	if err := g.remember(ctx, func(m *Memory) { m.Trial = trial }); err != nil {
		return err
	}
	if err := g.enforce(ctx, next); err != nil {
		return err
	}
	return g.conclude(ctx, site)
}

// conclude ends the trial: it goes back if a need that answered before the change no longer does.
func (g *Guard) conclude(ctx context.Context, site Site) error {
	trial, tried := g.memory.Trial, g.enforced
	if tried.equal(trial.Before) {
		return g.remember(ctx, func(m *Memory) { m.Trial = nil })
	}
	unrealised := g.node.Realised(ctx)
	silent := g.silentTwice(ctx, site.Needs)
	if lost := among(silent, trial.Needs); len(lost) > 0 {
		if undone, err := g.goBack(ctx, site, trial.Before, lost); undone || err != nil {
			return err
		}
	}
	if unrealised != nil {
		// Returning an error would hold up the change that mends the problem.
		g.log.Warn("Cannot tell yet whether the host rules cut the node off", "error", unrealised)
		return nil
	}
	return g.remember(ctx, func(m *Memory) {
		before := trial.Before
		if m.Doubt != nil {
			before = m.Doubt.Before
		}
		if m.Trial, m.Doubt = nil, nil; len(silent) > 0 && !tried.withEgressOf(before).equal(tried) {
			m.Doubt = &Doubt{before, silent}
		}
		if m.Undone.is(tried) {
			m.Undone = nil
		}
	})
}

// rescue looks for a cut that no trial showed: the server was away at the time, or has moved, or the rules are older
// than the host firewall. An outage looks the same, so it gives up only egress rules, and only those under suspicion.
func (g *Guard) rescue(ctx context.Context, site Site) error {
	var doubted []string
	if g.memory.Doubt != nil {
		doubted = g.memory.Doubt.Needs
	}
	suspects := slices.DeleteFunc(slices.Clone(site.Needs), func(need Need) bool {
		return !slices.Contains(doubted, need.Name) && !site.cuts(g.enforced, need)
	})
	if len(suspects) > 0 && g.node.Now().Before(g.rescueAfter) {
		return nil
	}
	silent := g.silentTwice(ctx, suspects)
	if still := among(doubted, silent); len(still) < len(doubted) {
		err := g.remember(ctx, func(m *Memory) {
			if m.Doubt = (&Doubt{m.Doubt.Before, still}); len(still) == 0 {
				m.Doubt = nil
			}
		})
		if err != nil {
			return err
		}
	}
	if len(silent) == 0 {
		g.rescuePause = 0
		return nil
	}
	safe := g.enforced
	if g.memory.Doubt != nil {
		safe = g.memory.Doubt.Before
	}
	cut := site
	cut.Needs = slices.DeleteFunc(suspects, func(need Need) bool { return !slices.Contains(silent, need.Name) })
	safe, _ = cut.Admit(nil, safe)
	_, err := g.goBack(ctx, site, g.enforced.withEgressOf(safe), silent)
	g.rescuePause = min(max(2*g.rescuePause, firstPause), longestPause)
	g.rescueAfter = g.node.Now().Add(g.rescuePause)
	return err
}

// rescueBlindly gives up the egress rules that seem to cut a need whose servers the node has never found, perhaps because of
// those rules. With no address to probe, the rules stay refused until the node has found the servers.
func (g *Guard) rescueBlindly(ctx context.Context, site Site) error {
	site.Needs = slices.DeleteFunc(slices.Clone(site.Needs), func(need Need) bool { return !need.unlocated() || !site.cuts(g.enforced, need) })
	twice := g.wasBlind && len(site.Needs) > 0
	if g.wasBlind = len(site.Needs) > 0; !twice {
		return nil
	}
	safe, _ := site.Admit(nil, g.enforced)
	return g.enforce(ctx, g.enforced.withEgressOf(safe))
}

// goBack enforces earlier rules, and stays with them only if one of the lost needs then answers.
func (g *Guard) goBack(ctx context.Context, site Site, earlier Set, lost []string) (undone bool, err error) {
	tried := g.enforced
	if earlier.equal(tried) {
		return false, nil
	}
	g.log.Warn("Going back to earlier host rules, to see whether the present ones cut the node off", "silent", lost)
	g.node.Report(lifted(tried.Differing(earlier), lost[0]))
	if err := g.enforce(ctx, earlier); err != nil {
		return false, fmt.Errorf("undoing host rules that may cut the node off from %s: %w", lost[0], err)
	}
	// The error does not matter, since the probe below decides.
	_ = g.node.Realised(ctx)
	needs := slices.DeleteFunc(slices.Clone(site.Needs), func(need Need) bool { return !slices.Contains(lost, need.Name) })
	back := without(lost, g.node.Silent(ctx, needs))
	if len(back) == 0 {
		g.log.Warn("The host rules are not the cause, and are put back", "silent", lost)
		return false, g.enforce(ctx, tried)
	}
	return true, g.remember(ctx, func(m *Memory) {
		pause := firstPause
		if m.Undone.is(tried) {
			pause = min(6*m.Undone.Pause, longestPause)
		}
		need := needs[slices.Index(names(needs), back[0])]
		m.Trial, m.Doubt, m.Undone = nil, nil, &Undone{tried.fingerprint(), need.String(), pause, g.node.Now().Add(pause)}
	})
}

func (g *Guard) silentTwice(ctx context.Context, needs []Need) []string {
	silent := g.node.Silent(ctx, needs)
	return g.node.Silent(ctx, slices.DeleteFunc(slices.Clone(needs), func(need Need) bool { return !slices.Contains(silent, need.Name) }))
}

func (g *Guard) enforce(ctx context.Context, set Set) error {
	// Once the context has ended every need is silent, which proves nothing.
	err := ctx.Err()
	if err == nil {
		err = g.node.Enforce(ctx, set)
	}
	if err == nil {
		g.enforced = set
	}
	return err
}

func (g *Guard) remember(ctx context.Context, change func(*Memory)) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	change(&g.memory)
	return g.node.Save(g.memory)
}

func (u *Undone) is(set Set) bool { return u != nil && u.Fingerprint == set.fingerprint() }

func names(needs []Need) (all []string) {
	for _, need := range needs {
		all = append(all, need.Name)
	}
	return all
}

func among(list, others []string) []string { return without(list, without(list, others)) }

func without(list, others []string) []string {
	return slices.DeleteFunc(slices.Clone(list), func(name string) bool { return slices.Contains(others, name) })
}
