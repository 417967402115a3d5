// Package rest keeps the rules in an agent that takes PUT /policy equal to a
// set of policies. It leaves alone every rule that lacks netreap's label.
package rest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/policy"
)

// Sink serves one run of the agent. It is not safe for concurrent use.
type Sink struct {
	// Withhold, if set, names the policies that Flush leaves as the agent has them.
	Withhold func(id string) bool

	client   *agent.Client
	features policy.Agent

	// want holds the policies, and have the digests of those in the agent, by ID.
	want     map[string]*wanted
	have     map[string]digest
	dirty    map[string]struct{}
	refusals []Refusal
	// ranges has the address ranges of each policy in the agent that names some.
	ranges map[string][]netip.Prefix
	// others are the agent's rules without our label.
	others []json.RawMessage
	// othersLabels and unwanted are what the last Read found for Others and Unwanted.
	othersLabels [][]policy.Label
	unwanted     []string
	// stale says that the agent must be read again before the next write.
	stale    bool
	revision uint64
}

// NewSink starts with no policies, and removes none until told to.
func NewSink(client *agent.Client, features policy.Agent) *Sink {
	return &Sink{client: client, features: features, want: map[string]*wanted{}, dirty: map[string]struct{}{}, stale: true}
}

// Set takes effect at the next Flush.
func (s *Sink) Set(id string, rules []byte) {
	if old := s.want[id]; old == nil || !bytes.Equal(old.rules, rules) {
		s.want[id] = &wanted{rules: rules}
	}
	s.dirty[id] = struct{}{}
}

// Inherit takes over the encodings from the sink of the agent's last run, which may be nil.
func (s *Sink) Inherit(last *Sink) {
	if last == nil || last.features != s.features {
		return
	}
	for id, w := range s.want {
		if old := last.want[id]; old != nil && bytes.Equal(old.rules, w.rules) {
			s.want[id] = old
		}
	}
}

// Delete takes effect at the next Flush.
func (s *Sink) Delete(id string) {
	delete(s.want, id)
	s.dirty[id] = struct{}{}
}

// Pending says whether a Set or Delete of the policy has yet to reach the agent.
func (s *Sink) Pending(id string) bool {
	_, pending := s.dirty[id]
	return pending
}

// Read returns the policies that the agent holds, whichever operator sent them.
func (s *Sink) Read(ctx context.Context) (map[string]policy.Rules, error) {
	encoded, err := s.ReadEncoded(ctx)
	if err != nil {
		return nil, err
	}
	held := make(map[string]policy.Rules, len(encoded))
	for id, rules := range encoded {
		if held[id], err = policy.Decode(rules); err != nil {
			return nil, err
		}
	}
	return held, nil
}

// ReadEncoded is Read with each policy as its Rules.JSON, which takes a fraction of the memory.
func (s *Sink) ReadEncoded(ctx context.Context) (map[string]json.RawMessage, error) {
	// The agent takes long over its answer, which leaves time for this.
	var encoding sync.WaitGroup
	encoding.Go(func() { s.encodeAll(true) })
	held, others, revision, err := s.readHeld(ctx)
	encoding.Wait()
	if err != nil {
		return nil, err
	}
	encoded := make(map[string]json.RawMessage, len(held))
	s.have, s.ranges, s.unwanted = make(map[string]digest, len(held)), map[string][]netip.Prefix{}, nil
	for id, h := range held {
		encoded[id], s.have[id] = h.rules, h.digest
		if len(h.ranges) > 0 {
			s.ranges[id] = h.ranges
		}
		if s.want[id] == nil && h.hasRules {
			s.unwanted = append(s.unwanted, id)
		}
	}
	for id := range s.want {
		s.dirty[id] = struct{}{}
	}
	s.othersLabels = sentByOthers(others)
	s.others, s.revision, s.stale = others, revision, false
	return encoded, nil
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

// Holds says whether the agent had just these rules for a policy when it was last read or written.
func (s *Sink) Holds(id string) bool {
	w := s.want[id]
	return w != nil && w.encoded && w.err == nil && s.have[id] == w.write.digest
}

// Flush is Commit that goes on without the policies that the agent refuses: see TakeRefusals.
func (s *Sink) Flush(ctx context.Context) (uint64, error) {
	for {
		if revision, err := s.Commit(ctx); !errors.Is(err, ErrRefused) {
			return revision, err
		}
	}
}

// Commit writes all that differs in one request, and returns the agent's revision after it.
// With ErrRefused it has written nothing, and TakeRefusals names the policies at fault.
func (s *Sink) Commit(ctx context.Context) (uint64, error) {
	if s.stale {
		if _, err := s.ReadEncoded(ctx); err != nil {
			return 0, err
		}
	}
	writes, err := s.plan()
	if err == nil {
		writes, err = s.adoptUnlabelled(ctx, writes)
	}
	if err != nil {
		return 0, err
	}
	if err := s.send(ctx, writes); mayBeRefusal(err) {
		return 0, s.blame(ctx, writes, err)
	} else if err != nil {
		return 0, err
	}
	return s.revision, nil
}

// plan lists the writes that would change the agent.
func (s *Sink) plan() (writes []write, err error) {
	ids := slices.Sorted(maps.Keys(s.dirty))
	if s.Withhold != nil {
		ids = slices.DeleteFunc(ids, s.Withhold)
	}
	s.encodeAll(false)
	for _, id := range ids {
		w := write{id: id}
		if wanted := s.want[id]; wanted != nil && wanted.err != nil {
			return nil, wanted.err
		} else if wanted != nil {
			w = wanted.write
		}
		if s.have[id] == w.digest {
			s.settle(id)
		} else {
			writes = append(writes, w)
		}
	}
	return writes, nil
}
