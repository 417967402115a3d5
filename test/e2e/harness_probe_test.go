//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/test/lab"
)

var portA, portB = lab.Ports[0], lab.Ports[1]

// party is an allocation, a node or the hub.
type party interface {
	fmt.Stringer
	Probe(netip.AddrPort) error
	Port(uint16) netip.AddrPort
}

// expectation is the verdict that a connection should get.
type expectation struct {
	from party
	to   netip.AddrPort
	name string
	pass bool
}

func passes(from, to party, port uint16) expectation {
	return expectation{from, to.Port(port), fmt.Sprintf("%s to %s, port %d", from, to, port), true}
}

func blocked(from, to party, port uint16) expectation {
	e := passes(from, to, port)
	e.pass = false
	return e
}

// getsThrough counts a refusal by the target as a pass, so any port can be tested.
func getsThrough(from party, to netip.AddrPort) (bool, error) {
	switch err := from.Probe(to); {
	case err == nil || errors.Is(err, syscall.ECONNREFUSED):
		return true, nil
	case errors.Is(err, lab.ErrDropped):
		return false, nil
	default:
		return false, err
	}
}

func (e expectation) check() error {
	through, err := getsThrough(e.from, e.to)
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w", e.name, err)
	case through && !e.pass:
		return fmt.Errorf("%s got through", e.name)
	case !through && e.pass:
		return fmt.Errorf("%s was dropped", e.name)
	}
	return nil
}

func checkVerdicts(want ...expectation) error {
	errs := make([]error, len(want))
	var probes sync.WaitGroup
	for i, e := range want {
		probes.Go(func() { errs[i] = e.check() })
	}
	probes.Wait()
	return errors.Join(errs...)
}

// awaitVerdicts waits until all expectations hold at once.
func awaitVerdicts(t *testing.T, want ...expectation) {
	t.Helper()
	awaitThat(t, "verdicts", func() error { return checkVerdicts(want...) })
}

// awaitFirstPass is a quicker awaitVerdicts: it does not wait for dropped probes to time out.
func awaitFirstPass(t *testing.T, want expectation) {
	t.Helper()
	var passed atomic.Bool
	awaitThat(t, want.name, func() error {
		go func() { passed.CompareAndSwap(false, want.check() == nil) }()
		time.Sleep(5 * time.Millisecond)
		if !passed.Load() {
			return lab.ErrDropped
		}
		return nil
	})
}

// holdVerdicts probes all the time while change runs, and once after it.
// A single wrong verdict fails the test.
func holdVerdicts(t *testing.T, want []expectation, change func()) {
	t.Helper()
	checks := make([]func() error, len(want))
	for i, e := range want {
		checks[i] = e.check
	}
	holdChecks(t, checks, change)
}

func holdChecks(t *testing.T, checks []func() error, change func()) {
	t.Helper()
	// Probes overlap, so that one that waits for its time-out leaves no blind spot.
	const every = 20 * time.Millisecond
	var (
		probes       sync.WaitGroup
		total, wrong atomic.Int64
		first        atomic.Pointer[error]
	)
	round := func() {
		for _, check := range checks {
			probes.Go(func() {
				total.Add(1)
				if err := check(); err != nil {
					wrong.Add(1)
					first.CompareAndSwap(nil, new(fmt.Errorf("at %s: %w", time.Now().Format(time.StampMilli), err)))
				}
			})
		}
	}
	ctx, stop := context.WithCancel(t.Context())
	probes.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(every) {
			round()
		}
		round()
	})
	defer func() {
		stop()
		probes.Wait()
		if err := first.Load(); err != nil {
			assert.Failf(t, "a verdict did not hold", "%d of %d probes were wrong, the first %v", wrong.Load(), total.Load(), *err)
		}
	}()
	change()
}

func requireVerdicts(t *testing.T, want ...expectation) {
	t.Helper()
	require.NoError(t, checkVerdicts(want...))
}
