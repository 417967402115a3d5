package overview

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/jobpolicy"
	"github.com/netreap/netreap/pkg/policy/portlabels"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/workload"
)

// JobPolicies reads the policies in jobs' meta, as the nodes have published them, each once.
// It returns none if the credentials may not read them. Policies.Lacks then tells which workloads that affects.
func (s Stores) JobPolicies(ctx context.Context) ([]Policy, error) {
	entries, _, err := s.KV.List(ctx, s.Cluster.JobPolicies())
	if errors.Is(err, store.ErrDenied) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("reading the jobs' own policies: %w", err)
	}
	byHash := map[string]Policy{}
	for _, entry := range entries {
		var own jobpolicy.Policy
		if json.Unmarshal(entry.Value, &own) != nil {
			continue
		}
		one, known := byHash[own.Hash]
		if !known {
			one = Policy{Name: own.Name(), Source: jobpolicy.Source, Key: own.Hash}
			if one.Rules, err = policy.Decode(own.Rules); err != nil {
				continue
			}
		}
		one.Nodes = append(one.Nodes, path.Dir(strings.TrimPrefix(entry.Key, s.Cluster.JobPolicies())))
		byHash[own.Hash] = one
	}
	return slices.SortedFunc(maps.Values(byHash), byName), nil
}

// Lacks says whether a workload has a policy of its own that is not among these.
func (p Policies) Lacks(w Workload) bool {
	hash := workload.PolicyHash(w.Labels)
	return hash != "" && w.Own == nil && !slices.Contains(p.jobs, hash)
}

// Unknown returns one warning that names the workloads whose own policy is not among these, or nil.
func (p Policies) Unknown(workloads []Workload) []string {
	var names []string
	for _, w := range workloads {
		if p.Lacks(w) {
			names = append(names, w.String())
		}
	}
	if len(names) == 0 {
		return nil
	}
	return []string{"no node has published the policy in the meta of " + Some(slices.Compact(names)) + ", so it is left out"}
}

// AsEnforced adds to the policies those of the workloads that do not run, and the rules for the ports that they name by label.
// A workload gets the ports of all its allocations, where a node has only those of its own.
func (l *Layout) AsEnforced(policies map[string]policy.Rules, workloads []Workload) map[string]policy.Rules {
	all := maps.Clone(policies)
	for _, w := range workloads {
		if w.Own != nil {
			all[w.Own.Name()], _ = policy.Decode(w.Own.Rules) // They were encoded by this program.
		}
	}
	resolve := l.portResolver(workloads)
	for name, rules := range all {
		all[name] = resolve(rules)
	}
	return all
}

// portResolver returns a function that adds to a policy the rules for its port labels.
func (l *Layout) portResolver(workloads []Workload) func(policy.Rules) policy.Rules {
	allocations := sync.OnceValue(func() (all []portlabels.Workload) {
		for _, w := range workloads {
			all = append(all, portlabels.Workload{Labels: w.Labels, Exposure: w.Declared})
			for _, place := range l.byIdentity[w.Identity] {
				all = append(all, portlabels.Workload{Labels: w.Labels, Exposure: place.Exposure})
			}
		}
		return all
	})
	return func(rules policy.Rules) policy.Rules {
		if !slices.ContainsFunc(rules, func(r policy.Rule) bool { return r.HasPortLabels() }) {
			return rules
		}
		return slices.Concat(rules, portlabels.Resolve(rules, allocations(), policy.Newest()))
	}
}
