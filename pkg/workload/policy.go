package workload

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// KeyPolicy is that of the label by which a group's own policy selects it. The value is a hash of the group's name and the policy's text.
const KeyPolicy = "nomad.policy"

// MetaPolicy is the meta entry that holds a group's own policy. MetaPlainPolicy means the same: a meta block in HCL takes no dot in a key.
const (
	MetaPolicy      = "netreap.policy"
	MetaPlainPolicy = "netreap_policy"
)

// ErrBadPolicy is an allocation whose own policy cannot be enforced, and that must therefore not start.
var ErrBadPolicy = errors.New("its meta " + MetaPolicy + " cannot be enforced")

func isPolicyKey(key string) bool { return key == MetaPolicy || key == MetaPlainPolicy }

func looksLikePolicyKey(key string) bool {
	if len(key) < len(MetaPolicy)-2 || len(key) > len(MetaPolicy)+3 {
		return false
	}
	key = strings.Replace(strings.ToLower(key), "policies", "policy", 1)
	return levenshtein.ComputeDistance(key, MetaPolicy) <= 2 || levenshtein.ComputeDistance(key, MetaPlainPolicy) <= 2
}

// OwnPolicy is the text of a group's own policy, or else its job's.
type OwnPolicy struct {
	Text string
	// OfJob says that the job has it, for all its groups that have none of their own.
	OfJob bool
	// Hash is the value of the label KeyPolicy.
	Hash string
}

// OwnPolicy finds the policy in a group's meta, or else in its job's, and returns false if there is none.
// A policy that is misplaced or misspelt is an error, since overlooking it would leave the job open.
func (j Job) OwnPolicy(group string) (own OwnPolicy, has bool, err error) {
	g := j.group(group)
	for _, task := range g.Tasks {
		if _, dotted := task.Meta[MetaPolicy]; dotted || task.Meta[MetaPlainPolicy] != "" {
			return own, true, fmt.Errorf("%w: it is on the task %q, and belongs on the group or the job", ErrBadPolicy, task.Name)
		}
	}
	if p := j.ParameterizedJob; p != nil && slices.ContainsFunc(slices.Concat(p.MetaRequired, p.MetaOptional), isPolicyKey) {
		return own, true, fmt.Errorf("%w: whoever dispatches the job could replace it, so take it out of the parameterized block", ErrBadPolicy)
	}
	for _, meta := range []map[string]string{g.Meta, j.Meta} {
		var misspelt []string
		for key := range meta {
			if !isPolicyKey(key) && looksLikePolicyKey(key) {
				misspelt = append(misspelt, key)
			}
		}
		if len(misspelt) > 0 {
			return own, true, fmt.Errorf("%w: it is spelt %q, which would leave the job open; write %s or %s", ErrBadPolicy, slices.Min(misspelt), MetaPolicy, MetaPlainPolicy)
		}
	}
	for i, meta := range []map[string]string{g.Meta, j.Meta} {
		dotted, hasDotted := meta[MetaPolicy]
		plain, hasPlain := meta[MetaPlainPolicy]
		if hasDotted && hasPlain {
			return own, true, fmt.Errorf("%w: %s means the same, so give only one", ErrBadPolicy, MetaPlainPolicy)
		} else if hasDotted || hasPlain {
			sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %s", j.Namespace, cmp.Or(j.ParentID, j.ID), group, dotted+plain))
			return OwnPolicy{dotted + plain, i == 1, fmt.Sprintf("%x", sum[:16])}, true, nil
		}
	}
	return own, false, nil
}

// PolicyHash is the value of the label KeyPolicy among those, or empty.
func PolicyHash(labels []string) string { return Value(labels, KeyPolicy) }

// Namespaces is the value of --job-policies: empty for none, "*" for all, or names with commas.
type Namespaces string

// On says whether any namespace is among them. An environment variable may say "false" or "true".
func (n Namespaces) On() bool { return n != "" && n != "false" }

// Has says whether the jobs of a namespace may have their own policies.
func (n Namespaces) Has(namespace string) bool {
	names := strings.Split(strings.ReplaceAll(string(n), " ", ""), ",")
	return n.On() && (n == "true" || slices.Contains(names, "*") || slices.Contains(names, namespace))
}
