package workload

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// MaxLabelBytes is the most that an allocation's labels may take together, each as "source:key=value;".
// The agent makes a kvstore key of them, and gets no identity if the store refuses that.
const MaxLabelBytes = 384 << 10

// Omitted stands for a value that is left out. Like that value, no selector can name it.
const Omitted = "(omitted)"

// ErrTooLarge is meta that is past MaxLabelBytes in parts that a policy can select by.
var ErrTooLarge = errors.New("its meta is too large for labels")

func size(labels []string) (bytes int) {
	for _, label := range labels {
		bytes += len(label) + len(";")
	}
	return bytes
}

// shrink brings labels that are past MaxLabelBytes within it, or fails.
//
// Whoever can pad a job's meta must not be able to push out a label that a deny
// selects. So only what no selector can tell apart goes: a value that is too long
// to be named. Its key stays, since a selector can ask whether that exists.
func (r *Result) shrink() error {
	whole := size(r.Labels)
	if whole <= MaxLabelBytes {
		return nil
	}
	var keys []string
	for i, label := range r.Labels {
		entry, isMeta := strings.CutPrefix(label, SourceMeta+":")
		if key, value, _ := strings.Cut(entry, "="); isMeta && len(value) > validation.LabelValueMaxLength {
			r.Labels[i], keys = format(SourceMeta, key, Omitted), append(keys, key)
		}
	}
	if rest := size(r.Labels); rest > MaxLabelBytes {
		return fmt.Errorf("%w: even without its long values they take %d bytes, the limit is %d, and a policy could select by any of the rest", ErrTooLarge, rest, MaxLabelBytes)
	}
	const named = 10
	list := fmt.Sprintf("%.80q", keys[:min(len(keys), named)])
	if len(keys) > named {
		list += fmt.Sprintf(" and %d more", len(keys)-named)
	}
	r.LeftOut = slices.Insert(r.LeftOut, 0, fmt.Sprintf(
		"the values of meta %s are left out: the labels take %d bytes, and past the limit of %d each value of over %d bytes becomes %s",
		list, whole, MaxLabelBytes, validation.LabelValueMaxLength, Omitted))
	return nil
}
