package capacity

import (
	"fmt"
	"hash/maphash"
	"slices"
	"strings"

	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/workload"
)

// label is one label of an identity.
type label struct{ source, key, value string }

type labelSet []label

// parseLabels reads "source:key=value". The result shares its memory with the texts.
func parseLabels(texts []string) labelSet {
	set := make(labelSet, len(texts))
	for i, text := range texts {
		name, value, _ := strings.Cut(text, "=")
		source, key, _ := strings.Cut(name, ":")
		set[i] = label{source, key, value}
	}
	return set
}

// describe names a workload by its job and group, or else by its labels.
func describe(labels []string) string {
	switch job, group := workload.JobOf(labels); {
	case job != "" && group != "":
		return fmt.Sprintf("job %.130q, group %.64q", job, group)
	case len(labels) == 0:
		return "any workload"
	}
	return fmt.Sprintf("a workload labelled %.200q", strings.Join(labels, " "))
}

// KeyOf returns a map key for a set of labels, whatever their order.
func KeyOf(texts []string) string { return strings.Join(slices.Sorted(slices.Values(texts)), ";") }

// term is one demand of a selector.
type term struct {
	source, key string
	operator    policy.Operator
	values      []string
}

// selector picks the label sets for which all its terms hold.
type selector []term

func newSelector(s policy.Selector) selector {
	terms := s.Terms()
	out := make(selector, len(terms))
	for i, t := range terms {
		source, key, _ := strings.Cut(t.Key, ":")
		out[i] = term{source, key, t.Operator, t.Values}
	}
	return out
}

func (s selector) matches(set labelSet) bool {
	for _, t := range s {
		if !t.holds(set) {
			return false
		}
	}
	return true
}

func (t term) holds(set labelSet) bool {
	found := false
	for _, l := range set {
		if l.key == t.key && (t.source == "any" || t.source == l.source) {
			found = len(t.values) == 0 || slices.Contains(t.values, l.value)
			break
		}
	}
	return found == (t.operator == policy.In || t.operator == policy.Exists)
}

// String is the same only for selectors with the same terms.
func (s selector) String() string {
	var words []string
	for _, t := range s {
		words = append(words, t.source, t.key, string(t.operator), strings.Join(t.values, ","))
	}
	return strings.Join(words, " ")
}

// tag stands for a label's key and value in an index. Two labels may share one, so a hit is only a candidate.
type tag uint64

// anyLabels is the tag of a selector that demands no one label.
const anyLabels tag = 0

var tagSeed = maphash.MakeSeed()

func tagOf(key, value string) tag { return tag(maphash.Comparable(tagSeed, [2]string{key, value})) }

// rarestTag picks the tag to index or look up a selector by: of the labels that
// it demands, the one with the fewest items in the index.
func rarestTag[T any](s selector, index map[tag][]T) tag {
	rarest := anyLabels
	for _, t := range s {
		if t.operator != policy.In || len(t.values) != 1 {
			continue
		}
		if candidate := tagOf(t.key, t.values[0]); rarest == anyLabels || len(index[candidate]) < len(index[rarest]) {
			rarest = candidate
		}
	}
	return rarest
}

// tags lists every tag under which a selector that matches the set can be indexed.
func (set labelSet) tags() []tag {
	tags := []tag{anyLabels}
	for _, l := range set {
		tags = append(tags, tagOf(l.key, l.value))
	}
	return tags
}
