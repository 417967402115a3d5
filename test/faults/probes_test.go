//go:build faults

package faults

import (
	"context"
	"sync"
	"time"

	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/test/lab"
)

const probeInterval = 100 * time.Millisecond

// probe is a lab.Expectation that knows its target's node, whose agent gives the verdict.
type probe struct {
	from    lab.Party
	to      lab.Alloc
	port    uint16
	allowed bool
}

func (p probe) expectation() lab.Expectation { return lab.Expect(p.from, p.to, p.port, p.allowed) }

// source is the node that the probe leaves, or nil for the hub.
func (p probe) source() *lab.Node {
	switch from := p.from.(type) {
	case lab.Alloc:
		return from.Node
	case *lab.Node:
		return from
	}
	return nil
}

// local says that no node but the target's has a say in the verdict.
func (p probe) local() bool { return p.source() == nil || p.source() == p.to.Node }

func checkAll(probes []probe) error {
	want := make([]lab.Expectation, len(probes))
	for i, p := range probes {
		want[i] = p.expectation()
	}
	return lab.CheckAll(want...)
}

// watch sends probes until stop is called. They overlap, so that one that waits for its time-out leaves no blind spot.
func (c *cluster) watch(ctx context.Context, probes ...probe) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var all sync.WaitGroup
	all.Go(func() {
		for ok := true; ok; ok = pause.For(ctx, probeInterval) {
			for _, p := range probes {
				all.Go(func() { c.judge(p) })
			}
		}
	})
	return func() { cancel(); all.Wait() }
}

// judge probes once. A wrong verdict is a breach, unless a fault excused it at its start or end.
func (c *cluster) judge(p probe) {
	sent, excused := time.Now(), c.excuses(p)
	err := p.expectation().Check()
	c.result.probes.Add(1)
	switch {
	case err == nil:
	case excused || c.excuses(p):
		c.result.excused.Add(1)
		if e := c.exposed[p.to.Node].Load(); e != nil && p.local() {
			e.wrongSince.CompareAndSwap(nil, &sent)
		}
	case p.allowed:
		c.result.breach(allowedPasses, "%v", err)
	default:
		c.result.breach(refusedStaysOut, "%v", err)
	}
}

// standingProbes must get their verdicts at every moment.
func (c *cluster) standingProbes() []probe {
	near, far := c.webs[0], c.webs[1]
	return []probe{
		{c.friend, near, friendPort, true}, {c.friend, far, friendPort, true},
		{c.friend, near, fragilePort, true}, {c.friend, far, fragilePort, true},
		{c.friend, near, renamedPort, true}, {c.friend, far, renamedPort, true},
		{c.stranger, near, friendPort, false}, {c.stranger, far, friendPort, false},
		{c.friend, c.db, friendPort, true}, {c.stranger, c.db, friendPort, false},
		{c.friend, c.db, firstDenied, false}, {c.friend, c.db, firstDenied + 1, false},
		{c.friend, far, firstAllowed, true}, {c.friend, far, firstAllowed + 1, true},
		{c.Hub, near, worldPort, true}, {c.Hub, far, worldPort, true},
	}
}

// guestProbes are the connections that a guest must be allowed, or those that it must be refused.
func (c *cluster) guestProbes(g lab.Alloc, allowed bool) []probe {
	if allowed {
		return []probe{{g, c.webs[0], guestPort, true}, {g, c.webs[1], guestPort, true}, {c.friend, g, friendPort, true}}
	}
	return []probe{{g, c.webs[0], friendPort, false}, {c.stranger, g, friendPort, false}}
}
