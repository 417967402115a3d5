package policy

import (
	"slices"
	"strings"
)

// NodeKeys lists the keys, less their sources, of the labels that the nodeSelectors ask about and that an agent does not know.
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

// ForNode is the rules as the node with those labels enforces them. An agent's host has only the label LabelHost,
// so a rule that selects the node comes to select every node, and one that does not loses its entries.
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

// Example is the labels of something that the selector picks, if anything can be.
func (s Selector) Example() (labels []string) {
	for _, term := range s.Terms() {
		if term.positive() {
			labels = append(labels, term.Key+"="+append(slices.Clip(term.Values), neverAValue)[0])
		}
	}
	return labels
}
