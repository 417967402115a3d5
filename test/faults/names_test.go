//go:build faults

package faults

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/test/lab"
)

func (c *cluster) hasServices() bool { return c.setup.agent.Minor() >= agent.FirstWithServices }

func fullName(service string) string { return service + "." + namespace + ".service.nomad" }

// takesAllOperators says whether the round kills the operator of each node.
func (r round) takesAllOperators() bool {
	struck := map[int]bool{}
	for _, s := range r {
		if slices.Contains(s.kind.claims, "operator NODE") {
			struck[s.node] = true
		}
	}
	return len(struck) == nodeCount
}

// reachesByName is one call from the friend to a service, which its node need not hold yet.
func (c *cluster) reachesByName(service string) error {
	if !c.hasServices() {
		return nil
	}
	address, err := c.friend.LookUp(fullName(service))
	if err == nil {
		err = c.friend.Probe(netip.AddrPortFrom(address, friendPort))
	}
	if err != nil {
		return fmt.Errorf("the friend's call to %s: %w", service, err)
	}
	return nil
}

// watchByName has the friend and the stranger call web by its name until stop is called. It waits for the first call to pass while warm lasts.
func (c *cluster) watchByName(ctx, warm context.Context) (stop func()) {
	if !c.hasServices() {
		return func() {}
	}
	_ = lab.Await(warm, "the first call by name", func() error { return c.reachesByName("web") }) // The probes report what is still wrong.
	ctx, cancel := context.WithCancel(ctx)
	var all sync.WaitGroup
	for from, allowed := range map[lab.Alloc]bool{c.friend: true, c.stranger: false} {
		var last atomic.Pointer[netip.Addr]
		all.Go(func() {
			for ok := true; ok; ok = pause.For(ctx, probeInterval) {
				all.Go(func() { c.judgeByName(from, allowed, &last) })
			}
		})
	}
	return func() { cancel(); all.Wait() }
}

// judgeByName calls once. A refusal, as with no instance, is a failure. Where a look-up may fail, the last address must still work.
func (c *cluster) judgeByName(from lab.Alloc, allowed bool, last *atomic.Pointer[netip.Addr]) {
	excused := func() bool {
		return slices.ContainsFunc(c.webs, func(web lab.Alloc) bool { return c.excuses(probe{from, web, friendPort, allowed}) })
	}
	excusedAtFirst, noResolver := excused(), c.noResolver.Load()
	c.result.byName.Add(1)
	address, err := from.LookUp(fullName("web"))
	if err == nil {
		last.Store(&address)
	} else if known := last.Load(); known != nil && (noResolver || c.noResolver.Load()) {
		c.result.unresolved.Add(1)
		address, err = *known, nil
	}
	if err == nil {
		sent := time.Now()
		switch err = from.Probe(netip.AddrPortFrom(address, friendPort)); {
		case !allowed && err == nil:
			err = errors.New("it got through")
		case !allowed && errors.Is(err, lab.ErrDropped):
			err = nil
		case err != nil && from.Node.AwaitedServices(sent):
			c.result.atAgentStart.Add(1)
			err = nil
		}
	}
	if err != nil && (excusedAtFirst || excused()) {
		c.result.excused.Add(1)
	} else if err != nil {
		c.result.breach(namesWork, "%s to web at %s: %v", from, address, err)
	}
}
