package policy

import (
	"slices"
	"strings"
)

// NodeKeys lists the label keys, without their sources, that the nodeSelectors use and that only Nomad knows, not the agent.
func (rs Rules) NodeKeys() (keys []string) {
	for _, rule := range rs {
		if rule.NodeSelector == nil {
			continue
		}
		for _, term := range rule.NodeSelector.Terms() {
			if _, key, _ := strings.Cut(term.Key, ":"); !strings.HasPrefix(term.Key, reserved) && term.Key != "any:host" && !slices.Contains(keys, key) {
				keys = append(keys, key)
			}
		}
	}
	return keys
}

// ForNode returns the rules as the node with those labels enforces them. To an agent its host has only the label LabelHost, so the
// selectors are decided here: a rule that selects the node gets the selector {}, and one that does not also loses its entries.
func (rs Rules) ForNode(labels []string) Rules {
	labels = append(slices.Clip(labels), LabelHost)
	return mapped(rs, func(rule Rule) Rule {
		switch {
		case len(Rules{rule}.NodeKeys()) == 0:
			return rule
		case !rule.NodeSelector.Matches(labels...):
			rule = Rule{}
		}
		rule.NodeSelector = &Selector{}
		return rule
	})
}

// Example returns labels that the selector picks, unless it can pick nothing.
func (s Selector) Example() (labels []string) {
	for _, term := range s.Terms() {
		if term.positive() {
			labels = append(labels, term.Key+"="+append(slices.Clip(term.Values), neverAValue)[0])
		}
	}
	return labels
}
