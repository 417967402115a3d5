package explain

import (
	"encoding/json"
	"errors"
	"slices"

	"github.com/cilium/cilium/pkg/labels"
	"github.com/cilium/cilium/pkg/policy/api"
	"github.com/cilium/cilium/pkg/policy/types"

	"github.com/netreap/netreap/pkg/policy"
)

// Subjects are label sets that policies may select. Asking them is far cheaper than an Engine.
type Subjects []labels.LabelArray

// Add appends a label set.
func (s *Subjects) Add(set []string) { *s = append(*s, labels.NewLabelsFromModel(set).LabelArray()) }

// SelectedBy returns the indexes of the sets that some rule's endpointSelector matches.
func (s Subjects) SelectedBy(rules policy.Rules) (selected []int, err error) {
	return s.Indexed().SelectedBy(rules)
}

// IndexedSubjects answers for many policies, without trying each on every set.
type IndexedSubjects struct {
	sets  Subjects
	index labelIndex
}

// Indexed builds an index of the sets that have been added so far.
func (s Subjects) Indexed() IndexedSubjects { return IndexedSubjects{s, newLabelIndex(s)} }

// SelectedBy returns the indexes of the sets that some rule's endpointSelector matches.
func (s IndexedSubjects) SelectedBy(rules policy.Rules) (selected []int, err error) {
	for _, rule := range rules {
		if rule.EndpointSelector == nil {
			continue
		}
		var selector api.EndpointSelector
		// The translation spells each key as the agents get it.
		translated := policy.Rules{{EndpointSelector: rule.EndpointSelector, Ingress: []policy.Entry{{}}}}.ForDirectory()
		text, err := json.Marshal(translated[0].EndpointSelector)
		if err := errors.Join(err, json.Unmarshal(text, &selector)); err != nil {
			return nil, err
		}
		if err := selector.Sanitize(); err != nil {
			return nil, err
		}
		matcher := types.NewLabelSelector(selector)
		for _, i := range s.index.candidates(matcher) {
			if matcher.Matches(s.sets[i]) {
				selected = append(selected, int(i))
			}
		}
	}
	slices.Sort(selected)
	return slices.Compact(selected), nil
}
