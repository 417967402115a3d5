//go:build faults

package faults

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/netreap/netreap/test/lab"
)

const (
	// toNotice is how long a node may be called enforcing after its verdicts have gone wrong. See docs/faults.md.
	toNotice = 10 * time.Second
	// lease is the operator's --lease-ttl: how much longer the report of a node that cannot change it may last.
	lease = 15 * time.Second
)

// reach is which verdicts a fault may make wrong.
type reach int

const (
	// ownProbes is only those of the harm's own probes. The standing jobs must not notice.
	ownProbes reach = iota
	// wholeNode is also those of all connections to the node's workloads.
	wholeNode
	// bothWays is also those of all connections from them.
	bothWays
	// cutOff is the same, and the node cannot reach the kvstore.
	cutOff
)

// exposure is a time in which verdicts on a node may be wrong, as long as the node is not called enforcing.
type exposure struct {
	reach reach
	// allowance is how long it may be called so all the same.
	allowance time.Duration
	// probes are those of a harm, while it lasts.
	probes atomic.Pointer[[]probe]
	// wrongSince is when the first of the present run of wrong verdicts was sent.
	wrongSince atomic.Pointer[time.Time]
}

// expose begins an exposure, which ends when the round has converged.
func (i injection) expose(node *lab.Node, r reach) *exposure {
	e := &exposure{reach: r, allowance: toNotice}
	if r == cutOff || slices.ContainsFunc(i.together, func(s step) bool {
		// A fault that claims etcd takes it from all nodes.
		return s.kind.mutes && (i.Nodes[s.node] == node || slices.Contains(s.kind.claims, "etcd"))
	}) {
		e.allowance += lease
	}
	// Of two faults in a round, the wider counts.
	for {
		if other := i.exposed[node].Load(); other != nil && other.reach >= r {
			return other
		} else if i.exposed[node].CompareAndSwap(other, e) {
			return e
		}
	}
}

// harmProbes is nil for no exposure.
func (e *exposure) harmProbes() []probe {
	if e != nil {
		if probes := e.probes.Load(); probes != nil {
			return *probes
		}
	}
	return nil
}

// excuses says whether the probe may get a wrong verdict now.
func (c *cluster) excuses(p probe) bool {
	for node, exposed := range c.exposed {
		if e := exposed.Load(); e != nil && (slices.Contains(e.harmProbes(), p) || e.reach >= wholeNode && node == p.to.Node || e.reach >= bothWays && node == p.source()) {
			return true
		}
	}
	return false
}
