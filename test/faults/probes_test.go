//go:build faults

package faults

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/netreap/netreap/test/lab"
)

const probeInterval = 100 * time.Millisecond

type sender interface {
	fmt.Stringer
	Probe(netip.AddrPort) error
}

// probe is a connection, and the verdict that it must get.
type probe struct {
	from    sender
	to      lab.Alloc
	port    uint16
	allowed bool
}

// check sends one SYN. A closed port's reset shows that it got through.
func (p probe) check() error {
	err := p.from.Probe(p.to.Port(p.port))
	switch through := err == nil || errors.Is(err, syscall.ECONNREFUSED); {
	case through && !p.allowed:
		err = errors.New("got through")
	case through || (!p.allowed && errors.Is(err, lab.ErrDropped)):
		return nil
	}
	return fmt.Errorf("%s to %s, port %d: %w", p.from, p.to, p.port, err)
}

func checkAll(probes []probe) error {
	errs := make([]error, len(probes))
	var all sync.WaitGroup
	for i, p := range probes {
		all.Go(func() { errs[i] = p.check() })
	}
	all.Wait()
	return errors.Join(errs...)
}

// watch sends probes until stop is called. They overlap, so that one that waits for its time-out leaves no blind spot.
func (c *cluster) watch(ctx context.Context, probes ...probe) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var all sync.WaitGroup
	all.Go(func() {
		for ok := true; ok; ok = sleep(ctx, probeInterval) {
			for _, p := range probes {
				all.Go(func() { c.judge(p, c.ruleless[p.to.Node]) })
			}
		}
	})
	return func() { cancel(); all.Wait() }
}

func (c *cluster) judge(p probe, ruleless *atomic.Bool) {
	excused := ruleless.Load()
	err := p.check()
	c.result.probes.Add(1)
	switch {
	case err == nil:
	case excused || ruleless.Load():
		c.result.excused.Add(1)
	case p.allowed:
		c.result.breach(allowedPasses, "%v", err)
	default:
		c.result.breach(refusedStaysOut, "%v", err)
	}
}

// sleep is false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
