package rest

import (
	"context"
	"crypto/sha256"
	"slices"
	"strings"

	"github.com/netreap/netreap/pkg/policy"
)

// lastTwoRevisions is the last minor version that counts a replacement as a removal and an addition.
const lastTwoRevisions = 15

// send picks the cheapest request that makes all the writes in one step.
func (s *Sink) send(ctx context.Context, writes []write) error {
	anchors := s.rangeAnchors(writes)
	switch {
	case len(writes) == 0:
		return nil
	case !slices.ContainsFunc(writes, s.replaces):
		revision, err := s.client.AddRules(ctx, join(writes))
		return s.record(revision, err, writes...)
	case len(writes) > 1 || len(anchors) > 0:
		return s.replaceMany(ctx, writes, anchors)
	case writes[0].json == nil:
		return s.remove(ctx, writes[0])
	case strings.Contains(writes[0].id, ",") || strings.TrimSpace(writes[0].id) != writes[0].id:
		// The agent would split or trim this name in a label to replace.
		return s.replaceMany(ctx, writes, anchors)
	}
	revision, err := s.client.ReplaceLabelled(ctx, policy.NameLabel(writes[0].id), writes[0].json)
	return s.record(revision, err, writes...)
}

func (s *Sink) replaces(w write) bool {
	_, held := s.have[w.id]
	return held
}

// replaceMany removes a policy by replacing its rules with an anchor, and clears those away afterwards.
func (s *Sink) replaceMany(ctx context.Context, writes []write, ranges policy.Rules) error {
	var parts, outcome, removed []write
	if len(ranges) > 0 {
		parts = append(parts, write{json: ranges.JSON()})
	}
	for _, w := range writes {
		if s.replaces(w) && !w.plain {
			parts = append(parts, write{json: policy.Rules{anchor()}.ForREST(w.id).JSON()})
		}
		if w.json == nil {
			removed, w = append(removed, w), anchorOnly(w.id)
		} else {
			parts = append(parts, w)
		}
		outcome = append(outcome, w)
	}
	revision, err := s.client.ReplaceAlike(ctx, join(parts))
	if err := s.record(revision, err, outcome...); err != nil {
		return err
	}
	for _, w := range removed {
		// The step is made. An anchor that is left does nothing, and the next Commit tries again.
		if s.dirty[w.id] = struct{}{}; err == nil {
			err = s.remove(ctx, w)
		}
	}
	return nil
}

// anchorOnly is a policy of which the agent holds only an anchor, as Read would find it.
func anchorOnly(id string) write {
	none := policy.Rules{}.JSON()
	return write{id: id, json: none, digest: sha256.Sum256(none)}
}

func (s *Sink) remove(ctx context.Context, w write) error {
	revision, err := s.client.DeleteLabelled(ctx, policy.NameLabel(w.id))
	return s.record(revision, err, w)
}

// record notes the outcome of a request that carried writes, and returns its error.
func (s *Sink) record(revision uint64, err error, writes ...write) error {
	if err != nil {
		// The request may have taken effect all the same.
		s.stale = true
		return err
	}
	ours := uint64(1)
	for _, w := range writes {
		s.settle(w.id)
		if s.ranges[w.id] = w.ranges; len(w.ranges) == 0 {
			delete(s.ranges, w.id)
		}
		if w.json == nil {
			delete(s.have, w.id)
			continue
		}
		if s.replaces(w) && s.features.Minor <= lastTwoRevisions {
			ours++
		}
		s.have[w.id] = w.digest
	}
	// A larger step means that someone else has written too, which Recheck would no longer see.
	s.stale = s.stale || revision > s.revision+ours
	s.revision = max(s.revision, revision)
	return nil
}
