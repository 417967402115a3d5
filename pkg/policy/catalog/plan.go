package catalog

import (
	"context"
	"maps"
	"slices"

	"github.com/netreap/netreap/pkg/policy/change"
	"github.com/netreap/netreap/pkg/store"
)

// Verb says what an Edit does to its policy.
type Verb string

// The verbs, as commands print them.
const (
	Created Verb = "created"
	Updated Verb = "updated"
	Deleted Verb = "deleted"
)

// Edit is one write to a policy. It is conditional on the version that the plan saw.
type Edit struct {
	Name  string
	Verb  Verb
	Value []byte
	// Written is set by Commit.
	Written bool

	old store.Entry
}

func (e *Edit) write() change.Write {
	if e.Verb == Deleted {
		return change.Delete(e.Name)
	}
	return change.Put(e.Name, e.Value)
}

// Plan is the edits that lead from one set of policies to another.
type Plan struct {
	// Edits has additions before removals, so that a rename leaves no gap on a node that knows no journal.
	Edits []*Edit
	// Unchanged names the stored policies that need no edit, and Absent those to delete that are gone already.
	Unchanged, Absent []string
	// Prunes says that the plan leaves no other policy under the prefix.
	Prunes bool

	decision change.Decision
}

// Names returns every policy that the plan is about.
func (p Plan) Names() []string {
	names := slices.Concat(p.Unchanged, p.Absent)
	for _, e := range p.Edits {
		names = append(names, e.Name)
	}
	return names
}

func (p *Plan) add(e *Edit) {
	p.Edits = append(p.Edits, e)
	p.decide(e.Name, e.write())
}

func (p *Plan) decide(name string, as change.Write) {
	p.decision.Names, p.decision.Wanted = append(p.decision.Names, name), append(p.decision.Wanted, as)
}

func (p *Plan) keepAbsent(name string) {
	p.Absent = append(p.Absent, name)
	p.decide(name, change.Delete(name))
}

// newPlan deletes each policy that is current and not wanted.
func newPlan(current map[string]store.Entry, wanted map[string][]byte) Plan {
	var p Plan
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		old, exists := current[name]
		switch {
		case !exists:
			p.add(&Edit{Name: name, Verb: Created, Value: wanted[name]})
		case sameRules(old.Value, wanted[name]):
			p.Unchanged = append(p.Unchanged, name)
			p.decide(name, change.Put(name, old.Value))
		default:
			p.add(&Edit{Name: name, Verb: Updated, old: old, Value: wanted[name]})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(current)) {
		if _, keep := wanted[name]; !keep {
			p.add(&Edit{Name: name, Verb: Deleted, old: current[name]})
		}
	}
	return p
}

// PlanApply plans the way to the wanted policies. Others stay, unless they are to be pruned.
func (p *Policies) PlanApply(ctx context.Context, wanted map[string][]byte, prune bool) (Plan, error) {
	var current map[string]store.Entry
	var err error
	if prune {
		current, err = p.All(ctx)
	} else {
		current, err = p.read(ctx, p.Prefix, slices.Collect(maps.Keys(wanted)))
	}
	plan := newPlan(current, wanted)
	plan.Prunes, plan.decision.All = prune, prune
	return plan, err
}

// PlanDelete plans to delete policies. Each must exist, or have been deleted by an unfinished change, unless ignoreAbsent is set.
func (p *Policies) PlanDelete(ctx context.Context, names []string, ignoreAbsent bool) (Plan, error) {
	current, err := p.read(ctx, p.Prefix, names)
	if err != nil {
		return Plan{}, err
	}
	plan := newPlan(current, nil)
	for _, name := range names {
		if _, exists := current[name]; !exists {
			plan.keepAbsent(name)
		}
	}
	if ignoreAbsent || len(plan.Absent) == 0 {
		return plan, nil
	}
	journal, err := p.journal(ctx)
	if err != nil {
		return Plan{}, err
	}
	unexplained := slices.DeleteFunc(slices.Clone(plan.Absent), func(name string) bool {
		_, listed := journal.Find(change.Delete(name))
		return listed
	})
	return plan, p.require(current, unexplained)
}
