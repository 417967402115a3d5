package rest

import (
	"encoding/json"
	"slices"

	"github.com/cilium/cilium/pkg/labels"

	"github.com/netreap/netreap/pkg/policy"
)

// The methods in this file describe the agent as it was last read or written.

// Revision is that of the agent's rules.
func (s *Sink) Revision() uint64 { return s.revision }

// Lacks says whether the agent has some policy that was Set in another version, or not at all.
func (s *Sink) Lacks() bool {
	s.encodeAll(false)
	for id := range s.dirty {
		if w := s.want[id]; w != nil && w.err == nil && s.have[id] != w.write.digest {
			return true
		}
	}
	return false
}

// Others gives the labels of each rule that someone else has sent.
func (s *Sink) Others() [][]policy.Label { return slices.Clone(s.othersLabels) }

// Unwanted gives the label of each policy that has netreap's label, and was neither Set nor Deleted.
func (s *Sink) Unwanted() (all [][]policy.Label) {
	for _, id := range s.unwanted {
		if _, held := s.have[id]; held && s.want[id] == nil && !s.Pending(id) {
			all = append(all, policy.Rules{anchor()}.ForREST(id)[0].Labels)
		}
	}
	return all
}

// sentByOthers leaves out netreap's anchors and probes, and the rules that come from files.
func sentByOthers(unnamed []json.RawMessage) (all [][]policy.Label) {
	for _, raw := range unnamed {
		var rule policy.Rule
		// A rule that does not fit still has its other fields filled in.
		if _ = json.Unmarshal(raw, &rule); !isAnchor(rule) && !slices.ContainsFunc(rule.Labels, func(l policy.Label) bool {
			return l.Source == labels.LabelSourceDirectory || l.Source+":"+l.Key+"="+l.Value == probeLabel
		}) {
			all = append(all, rule.Labels)
		}
	}
	return all
}
