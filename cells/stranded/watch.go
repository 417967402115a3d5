package stranded

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/report"
)

const (
	// reportAfter is how long Nomad may call an allocation running after its link has gone, as at every stop.
	reportAfter = 12 * time.Second
	// replaceAfter is how long Nomad gets to make the link again. After a reboot it does that for one
	// allocation at a time, so the wait starts anew whenever one gets its link back.
	replaceAfter = 30 * time.Second
	// askEvery is the pause between two requests about one allocation, and after a list that failed.
	askEvery = 10 * time.Second
)

// scheduler is the part of Nomad that a watch uses.
type scheduler interface {
	NodeAllocations(ctx context.Context, nodeID string) ([]nomad.Allocation, error)
	Allocation(ctx context.Context, id string) (nomad.Allocation, error)
	Stop(context.Context, nomad.Allocation) error
}

// sight is the node at one moment.
type sight struct {
	at time.Time
	// links are the names of its network devices. A link ends with the namespace that holds its other end.
	links map[string]bool
	// endpoints has the link of each allocation that has an endpoint.
	endpoints map[string]string
}

// watch follows the allocations that have been on Cilium's network, until Nomad says that they have ended.
type watch struct {
	nomad   scheduler
	nodeID  string
	ranges  []netip.Prefix
	replace bool
	// hasLink looks at the node now, since a sight can be old by the time that Nomad has answered.
	hasLink func(name string) bool
	log     *slog.Logger

	// followed is by allocation.
	followed map[string]*followed
	// listed says that Nomad has listed the allocations from before this watch began. listTried and listErr are the time and the error of the last try.
	listed    bool
	listTried time.Time
	listErr   error
	// mended is when an allocation last got its link back.
	mended time.Time
}

type followed struct {
	link string
	// lost is when its link was first missed, and asked when Nomad was last asked about it.
	lost, asked time.Time
	// fault is set once Nomad has said that it runs all the same.
	fault report.Fault
	// stopped says that Nomad was told to stop it, and evaluated that it was then asked for a replacement.
	stopped, evaluated bool
	err                error
}

func (w *watch) look(ctx context.Context, seen sight) error {
	if w.followed == nil {
		w.followed = map[string]*followed{}
	}
	if !w.listed && seen.at.Sub(w.listTried) >= askEvery {
		w.listTried, w.listErr = seen.at, w.list(ctx)
	}
	for id, link := range seen.endpoints {
		w.follow(id).link = link
	}
	for id, f := range w.followed {
		switch linked := seen.links[f.link] || seen.links[agent.LinkOf(id)]; {
		case linked && !f.lost.IsZero():
			*f, w.mended = followed{link: f.link}, seen.at
		case !linked && f.lost.IsZero():
			f.lost = seen.at
		}
	}
	errs := []error{w.listErr}
	for id, f := range w.followed {
		if !f.lost.IsZero() && seen.at.Sub(f.lost) >= reportAfter && seen.at.Sub(f.asked) >= askEvery {
			f.asked = seen.at
			f.err = w.judge(ctx, id, f, seen)
		}
		errs = append(errs, f.err)
	}
	return errors.Join(errs...)
}

func (w *watch) follow(id string) *followed {
	if w.followed[id] == nil {
		w.followed[id] = &followed{}
	}
	return w.followed[id]
}

// list finds the allocations that have no endpoint left to show that they had one.
func (w *watch) list(ctx context.Context) error {
	allocations, err := w.nomad.NodeAllocations(ctx, w.nodeID)
	for _, a := range allocations {
		if a.WantedIn(w.ranges) && !a.Ended() || a.Abandoned() {
			w.follow(a.ID)
		}
	}
	w.listed = err == nil
	return err
}

// judge asks Nomad about an allocation that has no link.
func (w *watch) judge(ctx context.Context, id string, f *followed, seen sight) error {
	a, err := w.nomad.Allocation(ctx, id)
	if err != nil && !errors.Is(err, nomad.ErrNotFound) && !nomad.IsHidden(err) {
		return err
	}
	here := err == nil && a.NodeID == w.nodeID
	wanted := here && a.WantedIn(w.ranges)
	if wanted && a.ClientStatus == api.AllocClientStatusRunning {
		return w.strand(ctx, a, f, seen.at)
	}
	f.fault = report.Fault{}
	// The evaluation that stops a system job's allocation places no other. A second request causes one that does.
	if here && w.replace && (f.stopped && a.IsSystem() || a.Abandoned() && !f.evaluated) {
		// Nomad shows it as stopped or failed, so a refusal needs no fault.
		if err := w.replaceOne(ctx, a); err != nil && !nomad.IsDenied(err) {
			return err
		}
		f.stopped, f.evaluated = false, true
	}
	// Forget the allocation once it is over. Keep one that still has an endpoint, which the next look would add again,
	// and one that is pending or disconnected, which may yet run with no network.
	if _, has := seen.endpoints[id]; !has && (!wanted || a.Ended() || a.ClientStatus == api.AllocClientStatusLost) {
		delete(w.followed, id)
	}
	return nil
}

// strand reports an allocation that runs with no link, and in time has it stopped.
func (w *watch) strand(ctx context.Context, a nomad.Allocation, f *followed, now time.Time) (err error) {
	byHand := "run `nomad alloc stop " + a.ID + "`"
	confirmed := f.fault.Kind != ""
	if !confirmed {
		f.fault = report.Fault{
			Kind: report.FaultNoNetwork, Subject: a.Subject(),
			Cause: "Nomad calls it running, and it has lost its network, as when Docker restarts", Remedy: "netreap is about to have Nomad replace it",
		}
	}
	switch {
	case !w.replace:
		f.fault.Remedy = byHand
	case confirmed && now.Sub(f.lost) >= replaceAfter && now.Sub(w.mended) >= replaceAfter && !w.hasLink(agent.LinkOf(a.ID)):
		if err = w.replaceOne(ctx, a); nomad.IsDenied(err) {
			f.fault.Remedy, err = byHand+", or give the operator's token alloc-lifecycle so that it can", nil
		} else if err == nil {
			// The next look asks Nomad again at once, since a system job needs a second request.
			f.stopped, f.asked = true, time.Time{}
		}
	}
	return err
}

func (w *watch) replaceOne(ctx context.Context, a nomad.Allocation) error {
	err := w.nomad.Stop(ctx, a)
	if err == nil {
		w.log.Warn("Had Nomad replace an allocation that has lost its network", "allocation", a.ID, "namespace", a.Namespace, "job", a.Job.ID)
	}
	return err
}

func (w *watch) faults() (faults []report.Fault) {
	for _, id := range slices.Sorted(maps.Keys(w.followed)) {
		if f := w.followed[id].fault; f.Kind != "" {
			faults = append(faults, f)
		}
	}
	return faults
}
