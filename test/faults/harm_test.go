//go:build faults

package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/report"
)

// harm is a fault under which packets are wrong, or a workload is cut, unless the operator prevents or mends it.
// A kind of this sort is a function that calls injection.suffer, and a line with harmful in allKinds.
type harm struct {
	// cause brings it about on the step's node. end is the remedy that a person would apply, and is always called.
	cause, end func() error
	reach      reach
	// probes are connections that it is aimed at, with the verdicts that the store gives them from cause to end.
	probes []probe

	// fault is the kind that the node must report, and mentions are parts of its text. With none, it must be mended.
	fault    report.FaultKind
	mentions []string
	// meanwhile, if set, is called once the fault shows. Its error is the suite's own: it reports a breach itself.
	meanwhile func() error

	// mended, if set, returns nil once the operator has prevented or mended the harm, which then needs
	// no report. It must not pass merely because the cause has yet to take effect.
	mended func() error
}

// suffer causes a harm, and wants it mended or shown in every place within the bound. Then it ends
// the harm, and wants every place clear within the bound.
func (i injection) suffer(ctx context.Context, h harm) error {
	exposed := i.expose(i.target, h.reach)
	if err := h.cause(); err != nil {
		return fmt.Errorf("causing it: %w", err)
	}
	caused, wrongBefore := time.Now(), i.result.excused.Load()
	exposed.probes.Store(&h.probes)
	unwatch := i.watch(ctx, h.probes...)

	var fault report.Fault
	var shown bool
	var err error
	outcome := "neither mended nor reported"
	if i.within(ctx, caused, "the node's report", func() (err error) {
		if h.mended != nil {
			if err = h.mended(); err == nil {
				return nil
			}
		}
		var missing error
		if fault, missing = i.faultOf(ctx, h); missing == nil {
			shown = true
			return nil
		}
		return errors.Join(err, missing)
	}) {
		outcome = fmt.Sprintf("mended or prevented in %.1f s", time.Since(caused).Seconds())
	}
	if shown {
		outcome = fmt.Sprintf("reported in %.1f s", time.Since(caused).Seconds())
		i.everywhere(ctx, caused, h.reach, func(p place) error {
			if h.mended != nil && h.mended() == nil {
				return nil
			}
			now, err := i.faultOf(ctx, h)
			if err != nil {
				return err
			}
			return p.shows(ctx, now)
		})
		outcome += fmt.Sprintf(", seen everywhere by %.1f s", time.Since(caused).Seconds())
		if h.meanwhile != nil {
			err = h.meanwhile()
		}
	}

	unwatch()
	exposed.probes.Store(nil)
	if err := errors.Join(err, h.end()); err != nil {
		return fmt.Errorf("ending it: %w", err)
	}
	ended := time.Now()
	if i.within(ctx, ended, "the node's report, afterwards", func() error {
		r, err := i.report(ctx, i.target)
		if err == nil && len(r.Faults) > 0 {
			return fmt.Errorf("it has %q", r.Faults)
		}
		return err
	}) {
		outcome += fmt.Sprintf(", clear %.1f s after its end", time.Since(ended).Seconds())
		i.everywhere(ctx, ended, ownProbes, func(p place) error { return p.isClear(ctx, fault) })
	}
	i.result.update(func() {
		i.result.harms = append(i.result.harms, fmt.Sprintf("%s: %s; %d wrong verdicts", i.step, outcome, i.result.excused.Load()-wrongBefore))
	})
	return nil
}

// faultOf finds the harm's fault in the node's report, for which it asks a node that is cut off.
func (i injection) faultOf(ctx context.Context, h harm) (report.Fault, error) {
	read := i.report
	if h.reach == cutOff {
		read = ownReport
	}
	r, err := read(ctx, i.target)
	for _, f := range r.Faults {
		if f.Kind == h.fault && f.Cause != "" && f.Remedy != "" && !slices.ContainsFunc(h.mentions, func(part string) bool { return !strings.Contains(f.String(), part) }) {
			return f, nil
		}
	}
	return report.Fault{}, errors.Join(err, fmt.Errorf("%s has no fault %q that mentions %q: it has %q, and the error %q", i.target, h.fault, h.mentions, r.Faults, r.DeliveryError()))
}

// everywhere checks all places side by side. Of a node that is cut off, only those on the node can know.
func (i injection) everywhere(ctx context.Context, since time.Time, r reach, check func(place) error) {
	var all sync.WaitGroup
	for _, p := range i.places() {
		if p.onNode || r != cutOff {
			all.Go(func() { i.within(ctx, since, p.name, func() error { return check(p) }) })
		}
	}
	all.Wait()
}

// within calls check until it passes, and reports a breach if a call that began after the bound still failed.
func (i injection) within(ctx context.Context, since time.Time, what string, check func() error) bool {
	for {
		late := time.Since(since) > bound
		err := check()
		if err == nil {
			return true
		}
		if late || !pause.For(ctx, 2*probeInterval) {
			i.result.breach(harmShows, "%s: %v", what, err)
			return false
		}
	}
}

// storeExtra makes the store hold these policies, by name, beside the standing and the changing ones. nil takes them away.
func (i injection) storeExtra(ctx context.Context, extra map[string]string) error {
	return i.insist(ctx, func() error { return i.policies.change(ctx, func() { i.policies.extra = extra }) })
}
