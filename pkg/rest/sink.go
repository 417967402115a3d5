// Package rest keeps the rules in an agent that takes PUT /policy equal to a
// set of policies. It leaves alone every rule that lacks netreap's label.
package rest

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/internal/parallel"
	"github.com/netreap/netreap/pkg/policy"
)

// labelPrefix and a policy's ID are the label on each of its rules.
const labelPrefix = "netreap:cilium.policy.name="

type digest [sha256.Size]byte

// Sink serves one run of the agent. It is not safe for concurrent use.
type Sink struct {
	// Withhold, if set, names the policies that Flush leaves as the agent has them.
	Withhold func(id string) bool

	client   *agent.Client
	features policy.Agent

	// want holds untranslated rules, and have the digests of those in the agent, by policy ID.
	want  map[string][]byte
	have  map[string]digest
	dirty map[string]struct{}
	// others are the agent's rules without our label.
	others []json.RawMessage
	// stale says that the agent must be read again before the next write.
	stale    bool
	revision uint64
}

// NewSink starts with no policies, and removes none until told to.
func NewSink(client *agent.Client, features policy.Agent) *Sink {
	return &Sink{client: client, features: features, want: map[string][]byte{}, dirty: map[string]struct{}{}, stale: true}
}

// Set takes effect at the next Flush.
func (s *Sink) Set(id string, rules []byte) {
	s.want[id] = rules
	s.dirty[id] = struct{}{}
}

// Delete takes effect at the next Flush.
func (s *Sink) Delete(id string) {
	delete(s.want, id)
	s.dirty[id] = struct{}{}
}

// Read returns the policies that the agent holds, whichever operator sent them.
func (s *Sink) Read(ctx context.Context) (map[string]policy.Rules, error) {
	data, revision, err := s.client.Rules(ctx)
	if err != nil {
		return nil, err
	}
	held, others, err := policy.RESTGroups(data)
	if err != nil {
		return nil, fmt.Errorf("reading the agent's rules: %w", err)
	}
	for id, rules := range held {
		held[id] = slices.DeleteFunc(rules, isAnchor)
	}
	ids, digests := slices.Collect(maps.Keys(held)), make([]digest, len(held))
	parallel.Each(len(ids), func(i int) { digests[i] = sha256.Sum256(held[ids[i]].ForREST(ids[i]).JSON()) })
	s.have = make(map[string]digest, len(held))
	for i, id := range ids {
		s.have[id] = digests[i]
	}
	for id := range s.want {
		s.dirty[id] = struct{}{}
	}
	s.others, s.revision, s.stale = others, revision, false
	return held, nil
}

// Recheck makes the next Flush read the agent again if anyone else has changed its rules.
func (s *Sink) Recheck(ctx context.Context) error {
	revision, err := s.client.ScanRules(ctx, func(io.Reader) error { return nil })
	s.stale = s.stale || (err == nil && revision != s.revision)
	return err
}

// Clear removes every policy that Read found.
func (s *Sink) Clear(ctx context.Context) error {
	for id := range s.have {
		s.Delete(id)
	}
	_, err := s.Flush(ctx)
	return err
}

// write is a policy as the agent is to get it. It has no JSON when the agent is to hold no rules for it.
type write struct {
	id     string
	json   []byte
	digest digest
}

func (s *Sink) prepare(id string) (write, error) {
	stored, wanted := s.want[id]
	if !wanted {
		return write{id: id}, nil
	}
	rules, err := policy.Decode(stored)
	if err != nil {
		return write{}, fmt.Errorf("policy %q: %w", id, err)
	}
	if rules.Check(s.features) != nil {
		rules = rules.Narrow(s.features)
	}
	if rules = rules.ForREST(id); len(rules) == 0 {
		return write{id: id}, nil
	}
	encoded := rules.JSON()
	return write{id, encoded, sha256.Sum256(encoded)}, nil
}

// Flush writes what differs: additions in one request, then each replacement
// in one step, then removals. It returns the agent's revision after them.
func (s *Sink) Flush(ctx context.Context) (uint64, error) {
	if s.stale {
		if _, err := s.Read(ctx); err != nil {
			return 0, err
		}
	}
	additions, replacements, removals, err := s.plan()
	errs := []error{err}
	if additions, err = s.adoptUnlabelled(ctx, additions); err != nil {
		return 0, err
	}
	if len(additions) > 0 {
		err := s.settle(additions...)(s.client.AddRules(ctx, join(additions)))
		if !refused(err) && err != nil {
			return 0, err
		}
		if err != nil {
			// One policy may have sunk the batch.
			replacements = append(replacements, additions...)
		}
	}
	for _, w := range replacements {
		if err := s.settle(w)(s.replace(ctx, w)); refused(err) {
			errs = append(errs, fmt.Errorf("policy %q: %w", w.id, err))
		} else if err != nil {
			return 0, err
		}
	}
	if err := errors.Join(errs...); err != nil {
		return 0, err
	}
	for _, id := range removals {
		if err := s.settle(write{id: id})(s.client.DeleteLabelled(ctx, labelPrefix+id)); err != nil {
			return 0, err
		}
	}
	return s.revision, nil
}

// refused says that the agent took offence at the rules, and is otherwise well.
func refused(err error) bool {
	status, ok := errors.AsType[*agent.StatusError](err)
	return ok && (status.Code == 400 || status.Code == 500)
}

func (s *Sink) plan() (additions, replacements []write, removals []string, err error) {
	ids := slices.Sorted(maps.Keys(s.dirty))
	if s.Withhold != nil {
		ids = slices.DeleteFunc(ids, s.Withhold)
	}
	writes, errs := make([]write, len(ids)), make([]error, len(ids))
	parallel.Each(len(ids), func(i int) { writes[i], errs[i] = s.prepare(ids[i]) })
	for i, id := range ids {
		w := writes[i]
		if errs[i] != nil {
			continue
		}
		switch have, held := s.have[id]; {
		case held && w.json == nil:
			removals = append(removals, id)
		case w.json == nil || have == w.digest:
			delete(s.dirty, id)
		case held:
			replacements = append(replacements, w)
		default:
			additions = append(additions, w)
		}
	}
	return additions, replacements, removals, errors.Join(errs...)
}

// settle records the outcome of a request that carried writes.
func (s *Sink) settle(writes ...write) func(uint64, error) error {
	return func(revision uint64, err error) error {
		if err != nil {
			// The request may have taken effect all the same.
			s.stale = true
			return err
		}
		for _, w := range writes {
			delete(s.dirty, w.id)
			if w.json == nil {
				delete(s.have, w.id)
			} else {
				s.have[w.id] = w.digest
			}
		}
		// A gap means that someone else has written too, which Recheck would no longer see.
		s.stale = s.stale || revision > s.revision+2
		s.revision = max(s.revision, revision)
		return nil
	}
}

func (s *Sink) replace(ctx context.Context, w write) (uint64, error) {
	if !strings.Contains(w.id, ",") && strings.TrimSpace(w.id) == w.id {
		return s.client.ReplaceLabelled(ctx, labelPrefix+w.id, w.json)
	}
	return s.client.ReplaceAlike(ctx, join([]write{{json: policy.Rules{anchor()}.ForREST(w.id).JSON()}, w}))
}

// join makes one JSON array of the writes' arrays.
func join(writes []write) []byte {
	all := []byte{'['}
	for _, w := range writes {
		all = append(append(all, w.json[1:len(w.json)-1]...), ',')
	}
	all[len(all)-1] = ']'
	return all
}
