package rest

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/policy"
)

// probeLabel is only on the rules of a probe.
const probeLabel = "netreap:policy-probe=none"

// ErrRefused means that the agent refused a request for some of the policies in it.
var ErrRefused = errors.New("the agent refuses a policy")

// Refusal is a policy that passed netreap's checks, and that the agent will not take.
type Refusal struct {
	ID     string
	Reason error
	// Held says that the agent still enforces an earlier version.
	Held bool
}

// TakeRefusals returns the refusals since the last call. The sink leaves those
// policies as the agent has them, until they are Set or Deleted again.
func (s *Sink) TakeRefusals() []Refusal {
	refusals := s.refusals
	s.refusals = nil
	return refusals
}

// mayBeRefusal is true of the agent's answers to invalid rules. The agent gives the same answers for faults of its own.
func mayBeRefusal(err error) bool {
	status, ok := errors.AsType[*agent.StatusError](err)
	return ok && (status.Code == http.StatusBadRequest || status.Code == http.StatusInternalServerError)
}

// blame finds out whether some policy made a request fail. It is a policy's fault only if the agent
// takes a request without it, and fails on one with that policy alone.
func (s *Sink) blame(ctx context.Context, writes []write, failure error) error {
	if s.probe(ctx, nil) != nil {
		return failure
	}
	known := len(s.refusals)
	err := s.findRefused(ctx, slices.DeleteFunc(slices.Clone(writes), func(w write) bool { return w.json == nil }))
	switch err = errors.Join(err, s.probe(ctx, nil)); {
	case len(s.refusals) > known:
		return ErrRefused
	case err != nil:
		return err
	}
	return failure
}

// findRefused halves the writes until it has those that the agent refuses.
func (s *Sink) findRefused(ctx context.Context, writes []write) error {
	err := s.probe(ctx, writes)
	switch {
	case !mayBeRefusal(err) || len(writes) == 0:
		return err
	case len(writes) > 1:
		return errors.Join(s.findRefused(ctx, writes[:len(writes)/2]), s.findRefused(ctx, writes[len(writes)/2:]))
	}
	w := writes[0]
	s.refusals = append(s.refusals, Refusal{ID: w.id, Reason: err, Held: s.replaces(w)})
	delete(s.want, w.id)
	delete(s.dirty, w.id)
	return nil
}

// probe asks whether the agent takes the writes' rules, without enforcing them:
// it sends copies that select nothing, in place of those of the last probe.
func (s *Sink) probe(ctx context.Context, writes []write) error {
	var copies policy.Rules
	for _, w := range writes {
		rules, err := policy.Decode(w.json)
		if err != nil {
			return err
		}
		copies = append(copies, rules...)
	}
	withoutRanges(copies)
	for i := range copies {
		subject := cmp.Or(copies[i].EndpointSelector, copies[i].NodeSelector, &policy.Selector{})
		subject.MatchExpressions = append(subject.MatchExpressions, policy.Expression{Key: anchorKey, Operator: policy.Exists})
		copies[i].Labels = []policy.Label{{Source: "netreap", Key: "policy-probe", Value: "none"}}
	}
	revision, err := s.client.ReplaceLabelled(ctx, probeLabel, copies.JSON())
	return s.record(revision, err)
}
