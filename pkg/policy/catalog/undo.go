package catalog

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/netreap/netreap/pkg/history"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/policy/changelog"
	"github.com/netreap/netreap/pkg/store"
)

// Log returns the store's log of changes by `netreap policy`, under whatever prefix.
func (p *Policies) Log() changelog.Ring { return changelog.Ring{Store: p.Store, Folder: keys.Changes} }

// Place says where the policies are, as the log records it.
func (p *Policies) Place() changelog.Place {
	return changelog.Place{Prefix: p.Prefix, Namespace: p.Namespace}
}

// Touched lists the edits that Commit has written.
func (p Plan) Touched() (touched []changelog.Touch) {
	for _, e := range p.Edits {
		t := changelog.Touch{Name: e.Name, Verb: changelog.Verb(e.Verb)}
		if e.Verb != Created {
			t.Was = changelog.Sum(e.old.Value)
		}
		if e.Verb != Deleted {
			t.Is = changelog.Sum(e.Value)
		}
		if e.Written {
			touched = append(touched, t)
		}
	}
	return touched
}

// PlanReverse plans to take back a plan that this process has committed. It needs no history.
func (p *Policies) PlanReverse(ctx context.Context, committed Plan) (Plan, error) {
	wanted := map[string][]byte{}
	for _, e := range committed.Edits {
		if e.Written && e.Verb != Created {
			wanted[e.Name] = e.old.Value
		}
	}
	current, err := p.asLeftBy(ctx, committed.Touched())
	return newPlan(current, wanted), err
}

// PlanUndo plans to take back an entry of the Log, from the policies' histories.
func (p *Policies) PlanUndo(ctx context.Context, e changelog.Entry, findings Findings) (Plan, error) {
	if e.More > 0 {
		return Plan{}, fmt.Errorf("it touched %d policies, too many for the log to list: apply the earlier files with --prune", len(e.Policies)+e.More)
	}
	current, err := p.asLeftBy(ctx, e.Policies)
	if err != nil {
		return Plan{}, err
	}
	earlier := make([][]byte, len(e.Policies))
	err = inParallel(ctx, len(e.Policies), func(i int) (err error) {
		if t := e.Policies[i]; t.Was != "" {
			earlier[i], err = p.valueWithSum(ctx, t.Name, t.Was)
		}
		return err
	})
	wanted := map[string][]byte{}
	for i, t := range e.Policies {
		if t.Was != "" && err == nil {
			if wanted[t.Name], err = earlier[i], p.admitStored(t.Name, earlier[i], findings); err != nil {
				err = fmt.Errorf("the earlier version of %q cannot be used: %w", t.Name, err)
			}
		}
	}
	return newPlan(current, wanted), err
}

// asLeftBy reads the touched policies, and fails unless each is as that change left it.
func (p *Policies) asLeftBy(ctx context.Context, touched []changelog.Touch) (map[string]store.Entry, error) {
	names := make([]string, len(touched))
	for i, t := range touched {
		names[i] = t.Name
	}
	current, err := p.read(ctx, p.Prefix, names)
	if err != nil {
		return nil, err
	}
	for _, t := range touched {
		if now, exists := current[t.Name]; exists != (t.Is != "") || exists && changelog.Sum(now.Value) != t.Is {
			return nil, fmt.Errorf("%q was %w since: see `netreap policy log`, and use `netreap policy rollback` for single policies", t.Name, store.ErrConflict)
		}
	}
	return current, nil
}

func (p *Policies) valueWithSum(ctx context.Context, name, sum string) ([]byte, error) {
	log, _, err := history.Read(ctx, p.Store, p.Prefix+name)
	if err != nil {
		return nil, err
	}
	at := slices.IndexFunc(log, func(v history.Version) bool { return !v.Trimmed && v.Sum != "" && strings.HasPrefix(v.Sum, sum) })
	if at < 0 {
		return nil, fmt.Errorf("the history of %q no longer has its earlier version: apply that from its file", name)
	}
	return log[at].Value, nil
}
