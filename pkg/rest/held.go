package rest

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"io"
	"net/netip"
	"slices"

	"github.com/netreap/netreap/pkg/policy"
)

// heldPolicy is a policy as the agent has it, less its anchors.
type heldPolicy struct {
	rules    json.RawMessage
	hasRules bool
	digest   digest
	ranges   []netip.Prefix
}

func newHeldPolicy(id string, rules policy.Rules) *heldPolicy {
	rules = slices.DeleteFunc(rules, isAnchor)
	return &heldPolicy{rules.JSON(), len(rules) > 0, sha256.Sum256(rules.ForREST(id).JSON()), rangesOf(rules)}
}

// readHeld returns the agent's policies by ID, and the rules that are not netreap's.
// Decoded rules are many times their text, so it encodes each run of one policy's rules as it ends.
// A policy that is as wanted shares the memory of the wanted rules.
func (s *Sink) readHeld(ctx context.Context) (held map[string]*heldPolicy, others []json.RawMessage, revision uint64, err error) {
	held = map[string]*heldPolicy{}
	// scattered has the later rules of the few policies that do not come in one run.
	scattered := map[string]policy.Rules{}
	var run policy.Rules
	var runID string
	endRun := func() {
		if held[runID] != nil {
			scattered[runID] = append(scattered[runID], run...)
		} else if len(run) > 0 {
			held[runID] = newHeldPolicy(runID, run)
			if w := s.want[runID]; w != nil && bytes.Equal(w.rules, held[runID].rules) {
				held[runID].rules = w.rules
			}
		}
		run = nil
	}
	revision, err = s.client.ReadRules(ctx, func(array io.Reader) (err error) {
		others, err = policy.ScanREST(array, func(id string, rule policy.Rule) {
			if id != runID {
				endRun()
			}
			run, runID = append(run, rule), id
		})
		return err
	})
	if err != nil {
		return nil, nil, 0, err
	}
	endRun()
	for id, later := range scattered {
		first, err := policy.Decode(held[id].rules)
		if err != nil {
			return nil, nil, 0, err
		}
		held[id] = newHeldPolicy(id, append(first, later...))
	}
	return held, others, revision, nil
}
