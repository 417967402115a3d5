package catalog

import (
	"bytes"
	"context"
	"slices"

	"github.com/netreap/netreap/pkg/policy/lockout"
)

// HostRules returns the host rules of each policy, by name, as they are stored and as the plan leaves
// them. If the plan changes no host rules, both are empty and the store is not read.
func (p *Policies) HostRules(ctx context.Context, plan Plan) (before, after lockout.Set, err error) {
	put := func(set lockout.Set, name string, value []byte) {
		if delete(set, name); mayHaveHostRules(value) {
			parsed, _, _ := p.parse(value) // A bad value has no rules.
			set.Put(name, parsed.Rules.JSON())
		}
	}
	if !slices.ContainsFunc(plan.Edits, func(e *Edit) bool { return mayHaveHostRules(e.Value) || mayHaveHostRules(e.old.Value) }) {
		return nil, nil, nil
	}
	stored, err := p.All(ctx)
	before = lockout.Set{}
	for name, entry := range stored {
		put(before, name, entry.Value)
	}
	after = before.Clone()
	for _, e := range plan.Edits {
		put(after, e.Name, e.Value)
	}
	return before, after, err
}

// mayHaveHostRules is like policy.MayHaveHostRules, for a value as a user stored it, which may be YAML.
// A legacy value may spell its fields in any case.
func mayHaveHostRules(value []byte) bool {
	return bytes.Contains(bytes.ToLower(value), []byte("nodeselector"))
}
