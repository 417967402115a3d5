package explain

import (
	"encoding/json"
	"errors"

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
	var selectors types.Selectors
	for _, rule := range rules {
		if rule.EndpointSelector == nil {
			continue
		}
		var selector api.EndpointSelector
		text, err := json.Marshal(rule.EndpointSelector)
		if err := errors.Join(err, json.Unmarshal(text, &selector)); err != nil {
			return nil, err
		}
		if err := selector.Sanitize(); err != nil {
			return nil, err
		}
		selectors = append(selectors, types.NewLabelSelector(selector))
	}
	for i, set := range s {
		if selectors.Matches(set) {
			selected = append(selected, i)
		}
	}
	return selected, nil
}
