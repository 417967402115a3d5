package policy

import (
	"bytes"
	"context"
	"errors"

	"github.com/netreap/netreap/cells/agent"
	"github.com/netreap/netreap/cells/kvstore"
	agentapi "github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/resolve"
	"github.com/netreap/netreap/pkg/policy/sink"
	"github.com/netreap/netreap/pkg/policydir"
	"github.com/netreap/netreap/pkg/report"
)

// stepper takes one change through resolve and the sink, into the table of what is enforced.
type stepper struct {
	*Policies
	sink sink.Sink
	note policydir.Note[resolve.Memory]
	// saved is what the note holds.
	saved resolve.Memory
	// hosts is nil if the agent has no host firewall.
	hosts *hosts
	voids *voids
}

func newStepper(p *Policies, target sink.Sink, run agent.Run, stores kvstore.Connection) *stepper {
	s := &stepper{Policies: p, sink: target, note: policydir.Note[resolve.Memory]{Dir: run.PolicyDir, Name: "netreap.kept"}}
	var err error
	if s.saved, err = s.note.Read(); err != nil {
		p.Log.Warn("Cannot tell which refusals are old, so each counts as part of the next change", "error", err)
	}
	if p.memory.Refused == nil {
		p.memory = s.saved
	}
	p.memory.Rejected = nil
	s.hosts, s.voids = newHosts(s, run, stores), newVoids(p, run)
	return s
}

// step has the agent enforce the change to the accepted policies with those IDs. If it fails, none of the change is made.
func (s *stepper) step(ctx context.Context, v view, changed []string) error {
	if s.hosts != nil {
		v.Enforced = s.hosts.asAsked(v.Enforced)
	}
	for memory := s.memory; ; {
		step, next := resolve.Step(changed, v.Node, memory)
		// The memory is saved first, so that a crash cannot leave kept rules in force with no record of why.
		// A failure must not stop the step. The caller saves again, and reports it.
		_ = s.save(next)
		err := s.overlap(ctx, resolve.Overlap(step, v.Enforced))
		if err == nil {
			err = s.apply(ctx, step, v.full)
		}
		if err == nil {
			s.logKept(next)
			s.steps.add(step)
			s.memory = next
			return nil
		}
		rejected, ok := errors.AsType[*sink.Rejected](err)
		if !ok || !s.reject(&memory, v, rejected) {
			return err
		}
	}
}

// reject adds the agent's refusals to memory, and says whether that changes the next try.
func (s *stepper) reject(memory *resolve.Memory, v view, rejected *sink.Rejected) (news bool) {
	for id, reason := range rejected.Reasons {
		version := v.Accepted(id).Record
		if known, was := memory.Rejected[id]; version.Rules != nil && (!was || !bytes.Equal(known.Rules, version.Rules)) {
			s.Log.Error("Policy refused", "key", version.Key, "revision", version.Revision, "reason", reason)
			*memory, news = memory.Reject(version, reason), true
		}
	}
	return news
}

// overlap applies the step that resolve.Overlap asks for, and waits until the endpoints enforce it.
func (s *stepper) overlap(ctx context.Context, step policy.Step) error {
	if step.Empty() {
		return nil
	}
	if err := s.apply(ctx, step, false); err != nil {
		return err
	}
	revision, err := s.sink.Receipt().Loaded(ctx)
	if err != nil {
		return err
	}
	if err := agentapi.Poll(ctx, func() (string, error) { return s.Client.EndpointBehind(ctx, revision) }); err != nil && ctx.Err() == nil {
		s.Log.Warn("Going on with a change, although an endpoint may not follow it in order", "error", err)
	}
	return ctx.Err()
}

func (s *stepper) apply(ctx context.Context, step policy.Step, full bool) error {
	if s.hosts != nil {
		return s.hosts.apply(ctx, step, full)
	}
	return s.deliver(ctx, step, full)
}

func (s *stepper) deliver(ctx context.Context, step policy.Step, full bool) error {
	if err := s.sink.Apply(ctx, step, full); err != nil {
		return err
	}
	s.voids.follow(ctx, step)
	txn := s.tables.db.WriteTxn(s.tables.enforced)
	defer txn.Commit()
	for _, record := range step.Set {
		put(txn, s.tables.enforced, new(enforcedRow(record)))
	}
	for _, id := range step.Remove {
		drop(txn, s.tables.enforced, &enforcedRow{ID: id})
	}
	return nil
}

func (s *stepper) logKept(next resolve.Memory) {
	for id, kept := range next.Kept {
		if _, known := s.memory.Kept[id]; !known {
			s.Log.Warn("Keeping the rules that a change drops, until the rest of it is carried out", "policy", id, "waiting_for", kept.For)
		}
	}
}

// problems also returns the IDs of the policies that keep rules for a refusal.
func (s *stepper) problems(v view) ([]report.Problem, []string) {
	return resolve.Problems(v.troubled, v.Node, s.memory)
}

func (s *stepper) saveMemory() error { return s.save(s.memory) }

func (s *stepper) save(memory resolve.Memory) error {
	if memory.Equal(s.saved) {
		return nil
	}
	err := s.note.Write(memory)
	if err == nil {
		s.saved = memory
	}
	return err
}
