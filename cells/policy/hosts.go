package policy

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/netreap/netreap/cells/agent"
	"github.com/netreap/netreap/cells/kvstore"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/lockout"
)

const checkHostRules = "host rules"

// hosts stands between resolve and the sink, and takes the host rules of each step through the
// lockout.Guard. The workloads' rules always pass, also those of a policy whose host rules do not.
type hosts struct {
	*hostNode
	guard *lockout.Guard
	// deliver gives the agent a step, and inForce is the version of a policy that it has.
	deliver func(ctx context.Context, step policy.Step, full bool) error
	inForce func(id string) policy.Record

	// wanted is the host rules that resolve has asked for.
	wanted lockout.Set
	// held are the versions that resolve has asked for and the guard holds back. One with no Rules is a deletion.
	held map[string]policy.Record
	// pending is the step at hand, until the agent has been given it.
	pending *pendingStep
}

type pendingStep struct {
	policy.Step
	full   bool
	wanted lockout.Set
}

// newHosts returns nil for an agent with no host firewall, on which host rules cut nothing.
func newHosts(s *stepper, run agent.Run, stores kvstore.Connection) *hosts {
	if !run.HostFirewall {
		s.Report.SetFaults(checkHostRules)
		return nil
	}
	h := &hosts{
		hostNode: newHostNode(s.Policies, s.sink, run, stores), deliver: s.deliver, wanted: lockout.Set{}, held: map[string]policy.Record{},
		inForce: s.tables.record,
	}
	for row := range s.tables.enforced.All(s.tables.db.ReadTxn()) {
		h.wanted.Put(row.ID, row.Rules)
	}
	h.guard = lockout.NewGuard(h, s.Log, h.saved.Memory, h.wanted)
	return h
}

// asAsked hides from resolve that host rules are held back, so that it asks only for what has changed since.
func (h *hosts) asAsked(enforced func(string) policy.Record) func(string) policy.Record {
	return func(id string) policy.Record {
		if record, held := h.held[id]; held {
			return record
		}
		return enforced(id)
	}
}

func (h *hosts) apply(ctx context.Context, step policy.Step, full bool) error {
	h.pending = &pendingStep{step, full, h.wanted.Clone()}
	defer func() { h.pending = nil }()
	wanted := h.pending.wanted
	for _, record := range step.Set {
		wanted.Put(record.ID, record.Rules)
	}
	for _, id := range step.Remove {
		delete(wanted, id)
	}
	err := h.guard.Move(ctx, wanted)
	if err == nil && h.pending != nil {
		err = h.Enforce(ctx, h.guard.Enforced())
	}
	h.Report(h.guard.Faults(h.wanted))
	return err
}

// Enforce implements lockout.Node. The rest of the step at hand goes with the first call, so that a change stays one step.
func (h *hosts) Enforce(ctx context.Context, set lockout.Set) error {
	now := pendingStep{wanted: h.wanted}
	if h.pending != nil {
		now = *h.pending
	}
	asked := maps.Clone(h.held)
	for _, id := range h.guard.Enforced().Differing(set) {
		if _, held := asked[id]; !held {
			record := h.inForce(id)
			record.ID = id
			asked[id] = record
		}
	}
	for _, record := range now.Set {
		asked[record.ID] = record
	}
	for _, id := range now.Remove {
		record := h.inForce(id)
		record.ID, record.Rules = id, nil
		asked[id] = record
	}

	var step policy.Step
	differing := set.Differing(now.wanted)
	for _, id := range slices.Sorted(maps.Keys(asked)) {
		record := asked[id]
		if slices.Contains(differing, id) {
			record = set.Into(record)
		} else {
			delete(asked, id)
		}
		switch old := h.inForce(id); {
		case record.Rules == nil && old.Rules != nil:
			step.Remove = append(step.Remove, id)
		case record.Rules != nil && !record.Equal(old):
			step.Set = append(step.Set, record)
		}
	}
	if err := h.deliver(ctx, step, now.full); err != nil {
		return err
	}
	h.held, h.wanted, h.pending = asked, now.wanted, nil
	return nil
}

// due fires when the host rules should be looked at again. It is nil while there are none.
func (h *hosts) due() <-chan time.Time {
	if h == nil || len(h.wanted)+len(h.guard.Enforced()) == 0 || h.guard.Due().IsZero() {
		return nil
	}
	return time.After(time.Until(h.guard.Due()))
}
