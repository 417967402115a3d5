package explain

import (
	"encoding/json"
	"slices"

	metav1 "github.com/cilium/cilium/pkg/k8s/slim/k8s/apis/meta/v1"
	"github.com/cilium/cilium/pkg/labels"
	"github.com/cilium/cilium/pkg/policy/types"
)

// labelIndex finds the label sets that a selector may match, so that it need not be tried on all.
type labelIndex struct {
	all []int32
	// withLabel has the sets that carry each label. It ignores the label's source, which a selector need not name.
	withLabel map[keyAndValue][]int32
	// notWorkloads are the sets that a selector of addresses or DNS names may match.
	notWorkloads []int32
}

type keyAndValue struct{ key, value string }

func newLabelIndex(sets []labels.LabelArray) labelIndex {
	x := labelIndex{withLabel: map[keyAndValue][]int32{}}
	for i, set := range sets {
		x.all = append(x.all, int32(i))
		for _, label := range set {
			at := keyAndValue{label.Key, label.Value}
			x.withLabel[at] = append(x.withLabel[at], int32(i))
		}
		if slices.ContainsFunc(set, func(l labels.Label) bool {
			return l.Source == labels.LabelSourceReserved || l.Source == labels.LabelSourceFQDN
		}) {
			x.notWorkloads = append(x.notWorkloads, int32(i))
		}
	}
	return x
}

// candidates lists, in order, at least the sets that selector matches. The list is shared.
func (x labelIndex) candidates(selector types.Selector) []int32 {
	byLabels, isByLabels := selector.(*types.LabelSelector)
	if !isByLabels {
		return x.notWorkloads
	}
	// Cilium exposes a selector's terms only through its JSON.
	var terms metav1.LabelSelector
	if text, err := byLabels.MarshalJSON(); err != nil || json.Unmarshal(text, &terms) != nil {
		return x.all
	}
	fewest := x.all
	narrow := func(key string, values ...string) {
		// A range of addresses also matches the ranges within it, which have other keys.
		if label := labels.ParseSelectLabel(key); label.Source != labels.LabelSourceCIDR {
			if sets := x.withAny(label.Key, values); len(sets) < len(fewest) {
				fewest = sets
			}
		}
	}
	for key, value := range terms.MatchLabels {
		narrow(key, value)
	}
	for _, term := range terms.MatchExpressions {
		if term.Operator == metav1.LabelSelectorOpIn {
			narrow(term.Key, term.Values...)
		}
	}
	return fewest
}

func (x labelIndex) withAny(key string, values []string) (sets []int32) {
	if len(values) == 1 {
		return x.withLabel[keyAndValue{key, values[0]}]
	}
	for _, value := range values {
		sets = append(sets, x.withLabel[keyAndValue{key, value}]...)
	}
	slices.Sort(sets)
	return slices.Compact(sets)
}
