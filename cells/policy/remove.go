package policy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/netreap/netreap/cells/kvstore"
	"github.com/netreap/netreap/pkg/guard"
	"github.com/netreap/netreap/pkg/ledger"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/removal"
	"github.com/netreap/netreap/pkg/policy/resolve"
	"github.com/netreap/netreap/pkg/store"
)

const (
	readTimeout = 10 * time.Second
	// The pauses between looks at missing policies: in their grace period, and when kept or held.
	graceLook = 250 * time.Millisecond
	heldLook  = 2 * time.Second
)

// remover takes the policies that are certainly gone out of the ledger. Package removal has the rules.
type remover struct {
	*Policies
	ledger  *ledger.Ledger
	sources map[string]*source
	stores  kvstore.Connection
	losses  map[string]*removal.Loss
}

func newRemover(p *Policies, l *ledger.Ledger, sources map[string]*source, stores kvstore.Connection, dir string) *remover {
	if p.witness == nil {
		var err error
		if p.witness, err = removal.NewWitness(dir); err != nil {
			p.Log.Warn("Cannot tell which kvstore the policies came from", "error", err)
		}
	}
	return &remover{Policies: p, ledger: l, sources: sources, stores: stores, losses: map[string]*removal.Loss{}}
}

// review removes what may go, and says when to look again, or 0 for never.
func (r *remover) review(ctx context.Context, now time.Time) (again time.Duration, err error) {
	for _, s := range r.sources {
		if s.gate.Busy(now) > 0 || !r.ledger.Reading(s.Name).Complete {
			r.guard.Interrupt()
			if s.failure == nil || len(r.losses) == 0 {
				return 0, nil
			}
			return 0, unreadable(s, s.failure)
		}
	}
	losses := slices.DeleteFunc(slices.Collect(maps.Values(r.losses)), r.inOpenChange)
	if err := r.prepare(ctx, losses); err != nil {
		r.guard.Interrupt()
		return 0, err
	}
	unconfirmed := reviewHold(ctx, r.Policies, r.stores, r.guard)
	records := make([]policy.Record, len(losses))
	for i, l := range losses {
		records[i] = l.Record
	}
	lastHold := r.guard.Hold()
	due, err := removal.Review(ctx, now, losses, max(len(losses), r.ledger.Beside(records)), r.guard)
	if errors.Is(err, removal.ErrOvertaken) {
		return graceLook, nil
	} else if err != nil {
		return 0, err
	}
	for _, l := range due {
		r.Log.Info("Removing a policy", "key", l.Key, "revision", l.Revision, "evidence", l.Reason, "by_netreap_policy", l.Decision == removal.Remove && !l.Renamed)
		r.ledger.Remove(l.ID)
		delete(r.losses, l.ID)
	}
	if err := r.witness.RememberHeld(maps.Values(r.losses)); err != nil {
		r.Log.Warn("Cannot note which removals are held, so a restart judges them afresh", "error", err)
		again = heldLook
	}
	r.reportHold(losses, r.guard.Hold() != lastHold)
	for _, l := range losses {
		if l.Decision == removal.Keep && l.Rules != nil && r.ledger.Keep(l.Record, l.Reason) {
			r.Log.Error("A policy is hidden from the credentials, and stays in force", "key", l.Key, "reason", l.Reason)
		}
		switch r.presence(l.ID) {
		case resolve.Leaving:
			again = graceLook
		case resolve.Missing:
			again = cmp.Or(again, heldLook)
		}
	}
	return again, unconfirmed
}

// reportHold gives as the hold's reason that of the first policy whose loss looks like an accident.
func (r *remover) reportHold(losses []*removal.Loss, isNew bool) {
	hold := r.guard.Hold()
	suspects := slices.DeleteFunc(slices.Clone(losses), func(l *removal.Loss) bool { return !l.Held || l.Decision != removal.Hold })
	if len(suspects) > 0 {
		first := slices.MinFunc(suspects, func(a, b *removal.Loss) int { return cmp.Compare(a.ID, b.ID) })
		hold = new(*hold)
		if hold.Reason = first.Key + ": " + first.Reason; isNew {
			r.Log.Error("Policies have vanished, and stay in force", "such_as", first.Key, "reason", first.Reason)
		}
	}
	r.Report.Hold(r.guard.Kind, hold)
}

// prepare gives each loss the present facts about its store. It fails unless
// every source answers now: a watch can take a minute to notice that it does not.
func (r *remover) prepare(ctx context.Context, losses []*removal.Loss) error {
	if len(losses) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	for _, s := range r.sources {
		if r.ledger.Reading(s.Name).Skipped {
			continue
		}
		if _, err := s.from.Get(ctx, s.Prefix); err != nil && !errors.Is(err, store.ErrNotFound) {
			return unreadable(s, err)
		}
	}
	identify := sync.OnceValues(func() (removal.Store, error) {
		return r.witness.Identify(ctx, r.stores.KV, r.stores.Cluster.Nodes()+r.stores.NodeName)
	})
	seen := map[string]uint64{}
	for name := range r.sources {
		seen[name] = r.ledger.Reading(name).State.Revision
	}
	for _, l := range losses {
		if l.Seen = seen[l.Source]; l.From == r.stores.KV {
			var err error
			if l.Store, err = identify(); err != nil {
				return err
			}
		}
	}
	return nil
}

func unreadable(s *source, err error) error {
	return fmt.Errorf("no policy is removed while %s cannot be read: %w", s.Prefix, err)
}

// rememberStore notes the present kvstore as the one that the node's policies came from, once none is missing from it.
func (r *remover) rememberStore(ctx context.Context) {
	since, registered, _ := r.Report.Registered.Get()
	if !registered || r.witness.Knows(since) || len(r.losses) > 0 || !r.ledger.Complete() {
		return
	}
	// The watches may not have noticed yet that the store is a new one, so one policy of each source is read directly.
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	checked := map[string]bool{}
	for _, record := range r.ledger.Records() {
		if s := r.sources[record.Source]; s != nil && !checked[s.Name] {
			if _, err := s.from.Get(ctx, record.Key); err != nil {
				return
			}
			checked[s.Name] = true
		}
	}
	if err := r.witness.Remember(since); err != nil {
		r.Log.Warn("Cannot note which kvstore the policies came from", "error", err)
	}
}

// reviewHold releases a guard's hold if `netreap confirm` has.
func reviewHold(ctx context.Context, p *Policies, stores kvstore.Connection, g *guard.Guard) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	_, err := guard.Confirmations{Store: stores.KV, Cluster: stores.Cluster}.Review(ctx, p.Log, g)
	return err
}
