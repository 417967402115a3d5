package manage

import (
	"context"
	"time"

	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/advice"
	"github.com/netreap/netreap/pkg/policy/catalog"
	"github.com/netreap/netreap/pkg/workload"
)

// adviceTimeout is how long a kvstore or Nomad that is away can delay a change for the sake of a warning.
const adviceTimeout = 3 * time.Second

// advise returns warnings for the files, judged together with the jobs and with the policies that the plan leaves alone.
// Whoever may write policies need not be able to read more, so it does without what it cannot read.
func (s *Survey) advise(ctx context.Context, policies *Policies, p catalog.Plan, files map[string]policy.Rules) map[string][]string {
	ctx, cancel := context.WithTimeout(ctx, adviceTimeout)
	defer cancel()
	others := func() (rules policy.Rules) {
		if stores, _, err := s.Stores(ctx); err == nil {
			stored, errStored := s.storedIn(ctx, stores)
			planned, errPlanned := s.plannedRules(stores.Cluster, policies, p)
			if errStored == nil && errPlanned == nil {
				for _, one := range stored.List {
					if _, replaced := planned[one.Name]; !replaced {
						rules = append(rules, one.Rules...)
					}
				}
				return rules
			}
		}
		stored, _ := policies.All(ctx)
		for _, edit := range p.Edits {
			delete(stored, edit.Name)
		}
		for _, entry := range stored {
			parsed, _ := policy.Parse(entry.Value)
			scoped, _ := policies.Scope(parsed.Rules)
			rules = append(rules, scoped...)
		}
		return rules
	}
	var edited policy.Rules
	for _, edit := range p.Edits {
		edited = append(edited, files[edit.Name]...)
	}
	return advice.On(files, advice.Context{Others: others, Workloads: s.knownTo(ctx, edited)})
}

// knownTo lists the workloads, or none if the rules name no job. It asks Nomad only if a named job is not running.
func (s *Survey) knownTo(ctx context.Context, rules policy.Rules) (known []advice.Workload) {
	named := advice.JobLabels(rules)
	if len(named) == 0 {
		return nil
	}
	stores, fleet, err := s.Stores(ctx)
	if err != nil {
		return nil
	}
	identities, err := s.identitiesIn(ctx, stores)
	if err != nil {
		return nil
	}
	layout := overview.NewLayout(fleet)
	for _, w := range identities.Running {
		for _, label := range w.Labels {
			delete(named, label)
		}
		known = append(known, advice.Workload{Labels: w.Labels, Exposure: exposureOf(layout, w)})
	}
	if len(named) > 0 {
		idle, _ := IdleWorkloads(ctx, fleet, identities.Running)
		for _, w := range idle {
			known = append(known, advice.Workload{Labels: w.Labels, Exposure: &w.Declared})
		}
	}
	return known
}

// exposureOf is nil unless a node has reported the workload's ports.
func exposureOf(layout *overview.Layout, w overview.Workload) *workload.Exposure {
	for _, place := range layout.Places(w) {
		if len(place.Mapped) > 0 {
			return &place.Exposure
		}
	}
	return nil
}
