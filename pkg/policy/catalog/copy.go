package catalog

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/store/variables"
)

// PlanCopy plans to copy the policies of those names, or all, to target. The plan is target's to commit.
func (p *Policies) PlanCopy(ctx context.Context, target *Policies, names []string, prune bool, findings Findings) (Plan, error) {
	stored, err := p.Named(ctx, names)
	if err != nil {
		return Plan{}, err
	}
	if len(stored) == 0 {
		return Plan{}, fmt.Errorf("there is no policy under %s, so nothing is copied or pruned", p)
	}
	unfinished, err := p.Unfinished(ctx)
	if err != nil {
		return Plan{}, err
	}
	for _, u := range unfinished {
		if len(names) == 0 || slices.ContainsFunc(names, u.Holds) {
			return Plan{}, fmt.Errorf("nothing was written, since the copy would be part of a change: under %s, %s", p, u)
		}
	}
	if target.Scoped && target.Namespace != p.Namespace {
		findings.Warn(target.String(), "policies there govern only that namespace's workloads")
	}
	wanted, refused := map[string][]byte{}, 0
	for _, name := range slices.Sorted(maps.Keys(stored)) {
		if wanted[name], err = p.export(stored[name].Value, target); err == nil {
			err = target.admitStored(name, wanted[name], findings)
		}
		if err != nil {
			findings.Refuse(name, err)
			refused++
		}
	}
	if refused > 0 {
		return Plan{}, Unusable(refused)
	}
	plan, err := target.PlanApply(ctx, wanted, prune)
	if err != nil {
		return Plan{}, err
	}
	return plan, p.confirmAbsent(ctx, plan.Edits)
}

// confirmAbsent reads directly each policy that the edits would delete
// elsewhere for being absent here, since a list is filtered by ACL with no sign.
func (p *Policies) confirmAbsent(ctx context.Context, edits []*Edit) error {
	return inParallel(ctx, len(edits), func(i int) error {
		name := edits[i].Name
		if edits[i].Verb != Deleted || p.IsVariables() && variables.CheckPath(p.Prefix+name) != nil {
			return nil
		}
		switch _, err := p.Store.Get(ctx, p.Prefix+name); {
		case errors.Is(err, store.ErrNotFound):
			return nil
		case err != nil:
			return fmt.Errorf("nothing was written: %q may still be under %s, so copy with the right to read it, or without --prune: %w", name, p, err)
		}
		return fmt.Errorf("nothing was written: %q is under %s but was not listed: run this again, with the right to list it", name, p)
	})
}

// export returns the value to store in target. A team's policy takes its
// namespace along, where it would otherwise govern the whole cluster. A legacy
// value stays as it is: to rewrite it is for migrate, which warns.
func (p *Policies) export(value []byte, target *Policies) ([]byte, error) {
	parsed, fault, err := p.parse(value)
	if err != nil || fault != nil {
		return value, err
	}
	rules := parsed.Rules
	if !target.Scoped {
		rules, err = p.Scope(rules)
	}
	return rules.JSON(), err
}
