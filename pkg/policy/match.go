package policy

import (
	"slices"
	"strings"
)

// Matches says whether the selector picks an identity with those labels, each "source:key" or "source:key=value".
func (s Selector) Matches(labels ...string) bool {
	return !slices.ContainsFunc(s.Terms(), func(term Expression) bool { return !term.holds(labels) })
}

func (e Expression) holds(labels []string) bool {
	source, key, _ := strings.Cut(e.Key, ":")
	has := slices.ContainsFunc(labels, func(label string) bool {
		name, value, _ := strings.Cut(label, "=")
		itsSource, itsKey, _ := strings.Cut(name, ":")
		anyValue := e.Operator == Exists || e.Operator == DoesNotExist
		return itsKey == key && (source == "any" || source == itsSource) && (anyValue || slices.Contains(e.Values, value))
	})
	return has == e.positive()
}
