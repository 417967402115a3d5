package rollout

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/netreap/netreap/pkg/policy/catalog"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

// variables is the policies of one Nomad namespace, which reach the nodes through the leader's mirror.
type variables struct {
	policies *catalog.Policies
	// plan is nil if every policy is in question.
	plan *catalog.Plan
	// stored is what a list showed after the plan was written.
	stored map[string]store.Entry
}

// areIn says whether the mirror of their namespace has each variable in question as it was listed, or as it was written later.
func (v variables) areIn(ctx context.Context, mirror map[string]store.Entry) (bool, error) {
	return v.areAmong(ctx, variablesOf(mirror))
}

func variablesOf(mirror map[string]store.Entry) map[string]report.Variable {
	mirrored := make(map[string]report.Variable, len(mirror))
	for name, entry := range mirror {
		var variable report.Variable
		if json.Unmarshal(entry.Value, &variable) == nil {
			mirrored[name] = variable
		}
	}
	return mirrored
}

func (v variables) areAmong(ctx context.Context, mirrored map[string]report.Variable) (bool, error) {
	names := slices.Collect(maps.Keys(v.stored))
	if v.plan != nil {
		names = v.plan.Names()
	}
	named := len(names)
	if v.plan == nil || v.plan.Prunes {
		// An earlier run may have deleted these. The leader keeps orphans, and variables with no policy, on purpose.
		for name, variable := range mirrored {
			if v.stored[name].Revision == 0 && !variable.Orphaned && variable.Policy != "" {
				names = append(names, name)
			}
		}
	}
	for i, name := range names {
		// A higher index alone proves nothing, since Nomad may have been restored.
		index := mirrored[name].ModifyIndex
		if index == v.stored[name].Revision {
			continue
		}
		now, err := v.policies.Store.Get(ctx, v.policies.Prefix+name)
		switch {
		case errors.Is(err, store.ErrDenied) && i >= named:
			continue
		case err != nil && !errors.Is(err, store.ErrNotFound):
			return false, err
		case index != now.Revision:
			return false, nil
		}
	}
	return true, nil
}
