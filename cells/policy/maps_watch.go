package policy

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/identities"
	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/policy/capacity"
)

// How old the list of the cluster's identities may be. The agent has no stream of them.
const (
	freshIfCrowded = time.Second
	freshAtRest    = 5 * time.Second
	// A long list is asked for less often: the pause is listShare times as long as the list takes, up to longestListPause.
	listShare        = 100
	longestListPause = 15 * time.Second
)

const (
	// reviewInterval is the pause between two reviews, most of which make no request.
	reviewInterval = time.Second
	// While a workload is isolated, the kvstore is read within unusedSpread, and then after unusedInterval or up to
	// twice that. One rule can fill maps on all nodes at once, and the read is of the whole cluster's identities.
	unusedSpread   = 5 * time.Second
	unusedInterval = 5 * time.Minute
	// overflowingFor is how long the agent must fail to write a map before that is taken
	// for an overflow. It also fails once when old and new rules do not fit side by side.
	overflowingFor = 8 * time.Second
)

// clusterIdentities is the last list that the agent gave.
type clusterIdentities struct {
	all []capacity.Identity
	// current is false if the last request failed. asked is when it began, and took how long it lasted.
	current bool
	asked   time.Time
	took    time.Duration
	// unused is by number, and is read only while a workload is isolated.
	unused map[uint64]bool
}

// identityList is the outcome of one request.
type identityList struct {
	identities []agent.Identity
	err        error
	asked      time.Time
	took       time.Duration
}

// watch follows what fills maps with no change of policy: new identities anywhere, and what only the agent can count.
func (g *mapGuard) watch(ctx context.Context) error {
	var unusedDue, logsRead time.Time
	for pause.For(ctx, reviewInterval) {
		if !g.p.workloads.known() {
			continue
		}
		held, _, _ := g.delivered.Get()
		logsDue := time.Since(logsRead) >= freshAtRest
		if g.askAgent(ctx, held.Isolation, logsDue); logsDue {
			logsRead = time.Now()
		}
		if held.ByLabels {
			if held.rules == nil {
				unusedDue = time.Now().Add(rand.N(unusedSpread))
			} else if time.Now().After(unusedDue) {
				g.readUnused(ctx)
				unusedDue = time.Now().Add(unusedInterval + rand.N(unusedInterval))
			}
			g.refreshIdentities(ctx)
		}
		g.review(ctx)
	}
	return nil
}

// refreshIdentities does not hold the lock while it waits, so no change of policy waits with it.
func (g *mapGuard) refreshIdentities(ctx context.Context) {
	g.mu.Lock()
	due := g.peers.olderThan(freshAtRest)
	g.mu.Unlock()
	if due {
		list := g.listIdentities(ctx)
		g.mu.Lock()
		defer g.mu.Unlock()
		g.takeIdentities(list)
	}
}

func (c clusterIdentities) olderThan(age time.Duration) bool {
	return time.Since(c.asked) >= max(age, min(listShare*c.took, longestListPause))
}

func (g *mapGuard) listIdentities(ctx context.Context) identityList {
	ctx, cancel := context.WithTimeout(ctx, mapsPatience)
	defer cancel()
	list := identityList{asked: time.Now()}
	list.identities, list.err = g.p.Client.Identities(ctx)
	list.took = time.Since(list.asked)
	return list
}

// takeIdentities stores a new list, and keeps the last one if the request failed. The caller holds the lock.
func (g *mapGuard) takeIdentities(list identityList) {
	if list.asked.Before(g.peers.asked) {
		return
	}
	if list.err != nil {
		if g.peers.current || g.peers.asked.IsZero() {
			g.p.Log.Warn("Cannot list the identities, so policy maps are counted with the last list", "error", list.err)
		}
		g.peers.asked, g.peers.current = list.asked, false
		return
	}
	all := make([]capacity.Identity, len(list.identities))
	for i, identity := range list.identities {
		all[i] = capacity.Identity{Labels: identity.Labels, Unused: g.peers.unused[uint64(identity.ID)]}
	}
	g.peers.all, g.peers.current, g.peers.asked, g.peers.took = all, true, list.asked, list.took
	g.counter.SetIdentities(all)
}

// readUnused finds the identities that nothing uses. Only a fault's text needs them, so a failure is ignored.
func (g *mapGuard) readUnused(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, mapsPatience)
	defer cancel()
	snapshot, err := identities.Read(ctx, g.stores.KV, g.stores.KV.Kind())
	if err != nil {
		return
	}
	unused := snapshot.UnusedNumbers()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.peers.unused = unused
}

// firstRetrying is the first minor version that is known to try again after each failure to write a map.
// 1.15 does so only once in an endpoint's life. It adds entries before it deletes any, so a full map
// takes even the smallest rules only at the second try.
const firstRetrying = 20

// askAgent finds the overflows that no count foresees, such as those by the addresses of DNS names.
// When thorough, it also asks about the workloads that cannot be counted, and has an older agent try failed maps again.
func (g *mapGuard) askAgent(ctx context.Context, held capacity.Isolation, thorough bool) {
	ctx, cancel := context.WithTimeout(ctx, mapsPatience)
	defer cancel()
	var overflowed [][]string
	endpoints, failingLong := g.p.workloads.failingFor(overflowingFor)
	_, failing := g.p.workloads.failingFor(0)
	for _, e := range endpoints {
		mayOverflow := !held.Has(e.Labels) && (failingLong[e.ID] || thorough && g.uncounted(e))
		mayRetry := thorough && failing[e.ID] && g.run.Features.Minor < firstRetrying
		if !mayOverflow && !mayRetry {
			continue
		}
		// After an error, a later review asks again.
		found, _ := g.p.Client.MapFailures(ctx, e.ID)
		if mayOverflow && (found.Addition || found.Whole && failingLong[e.ID]) {
			overflowed = append(overflowed, e.Labels)
		}
		if mayRetry && found.Whole {
			_ = g.p.Client.Retry(ctx, e.ID) // The endpoint's fault stays until it has worked.
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.overflowed = overflowed
}

func (g *mapGuard) uncounted(e agent.Endpoint) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.counter.Usage(e.Labels).Uncounted
}
