package catalog

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/netreap/netreap/pkg/policy"
)

// PlanMigrate plans to rewrite the policies of those names, or all, to what the
// older Netreap enforced. It leaves out those that it refuses.
func (p *Policies) PlanMigrate(ctx context.Context, names []string, findings Findings) (Plan, error) {
	stored, err := p.Named(ctx, names)
	if err != nil {
		return Plan{}, err
	}
	var plan Plan
	for _, name := range slices.Sorted(maps.Keys(stored)) {
		switch value, err := p.migrated(name, stored[name].Value, findings); {
		case err != nil:
			findings.Refuse(name, err)
		case value != nil:
			plan.add(&Edit{Name: name, Verb: Updated, old: stored[name], Value: value})
		default:
			// Being valid does not make it wanted, so an unfinished change goes on holding it back.
			plan.Unchanged = append(plan.Unchanged, name)
		}
	}
	return plan, nil
}

// migrated returns nil for a value that is valid as it is.
func (p *Policies) migrated(name string, value []byte, findings Findings) ([]byte, error) {
	parsed, fault, err := p.parse(value)
	if fault == nil {
		return nil, err
	}
	findings.Warn(name, parsed.Warnings...)
	value = parsed.Rules.JSON()
	if _, err := policy.Parse(value); err != nil {
		return nil, fmt.Errorf("it would still be invalid: %w", err)
	}
	if err := p.Admit(name, value, parsed.Rules); err != nil {
		return nil, err
	}
	return value, nil
}
