package catalog

import (
	"context"
	"fmt"
	"slices"

	"github.com/netreap/netreap/pkg/history"
	"github.com/netreap/netreap/pkg/store"
)

// Past is a policy's history. If another tool wrote the current value, that is added as the newest version.
type Past struct {
	name    string
	Log     history.Log
	current map[string]store.Entry
}

// Past reads the history of a policy, which need not exist any more.
func (p *Policies) Past(ctx context.Context, name string) (Past, error) {
	current, err := p.read(ctx, p.Prefix, []string{name})
	if err != nil {
		return Past{}, err
	}
	log, _, err := history.Read(ctx, p.Store, p.Prefix+name)
	if log = log.Observe(current[name]); err == nil && len(log) == 0 {
		err = p.require(current, []string{name})
	}
	return Past{name, log, current}, err
}

// CurrentNumber returns the number of the current version. If another tool has
// deleted the policy, that is one past the last in the history.
func (p Past) CurrentNumber() int {
	newest := p.Log[len(p.Log)-1]
	if len(p.current) == 0 && newest.Action != history.Delete {
		return newest.Number + 1
	}
	return newest.Number
}

func (p Past) version(number int) (history.Version, error) {
	i := slices.IndexFunc(p.Log, func(v history.Version) bool { return v.Number == number })
	if i < 0 {
		return history.Version{}, fmt.Errorf("%q has no version %d: its history has %d to %d", p.name, number, p.Log[0].Number, p.Log[len(p.Log)-1].Number)
	}
	if p.Log[i].Trimmed {
		return history.Version{}, fmt.Errorf("version %d of %q was too large to keep", number, p.name)
	}
	return p.Log[i], nil
}

// ValueAt returns the value that a policy had in one version.
func (p *Policies) ValueAt(ctx context.Context, name string, number int) ([]byte, error) {
	past, err := p.Past(ctx, name)
	if err != nil {
		return nil, err
	}
	version, err := past.version(number)
	if version.Action == history.Delete {
		err = fmt.Errorf("version %d of %q is its deletion", number, name)
	}
	return version.Value, err
}

// Previous returns the number of the version before the current one.
func (p Past) Previous() (int, error) {
	if p.CurrentNumber() == 1 {
		return 0, fmt.Errorf("%q has no earlier version: `netreap policy delete` removes it", p.name)
	}
	return p.CurrentNumber() - 1, nil
}

// PlanRollback plans to bring back a version, which may be the policy's deletion.
func (p *Policies) PlanRollback(past Past, number int, findings Findings) (Plan, error) {
	version, err := past.version(number)
	if err != nil {
		return Plan{}, err
	}
	if version.Action == history.Delete {
		plan := newPlan(past.current, nil)
		if len(past.current) == 0 {
			plan.keepAbsent(past.name)
		}
		return plan, nil
	}
	if err := p.admitStored(past.name, version.Value, findings); err != nil {
		return Plan{}, fmt.Errorf("version %d of %q cannot be used, so choose another with --to: %w", number, past.name, err)
	}
	return newPlan(past.current, map[string][]byte{past.name: version.Value}), nil
}
