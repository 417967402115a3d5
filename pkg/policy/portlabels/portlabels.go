// Package portlabels makes the rules for the ports that policies name by their labels in a job. It does no I/O.
//
// An agent gets each policy without those ports. The node adds one rule for each set of labels that it runs, with the numbers.
package portlabels

import (
	"maps"
	"slices"

	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/capacity"
	"github.com/netreap/netreap/pkg/workload"
)

// ID is the ID of the policy in which a node enforces these rules. No stored policy has it.
const ID = "store:netreap-ports"

// Workload is an allocation.
type Workload struct {
	Labels []string
	workload.Exposure
}

// Resolve turns port labels into numbers. For each rule with port labels, it returns one rule for each selected set of labels
// that has such a port. Allocations with the same labels cannot be told apart, so they share their ports.
func Resolve(rules policy.Rules, workloads []Workload, agent policy.Agent) (resolved policy.Rules) {
	var bySet map[string][]Workload
	var sets [][]string
	for i, rule := range rules {
		if !rule.HasPortLabels() {
			continue
		}
		if bySet == nil {
			bySet, sets = group(workloads)
		}
		for _, labels := range sets {
			if !rule.EndpointSelector.Matches(labels...) {
				continue
			}
			one, some := rule.ForPorts(capacity.SingleOut(labels, sets, agent), func(label string) (ports []uint16) {
				for _, w := range bySet[capacity.KeyOf(labels)] {
					if port, has := w.Inside(label); has {
						ports = append(ports, port)
					}
				}
				slices.Sort(ports)
				return slices.Compact(ports)
			})
			if one.StandsFor = &i; some {
				resolved = append(resolved, one)
			}
		}
	}
	return resolved
}

func group(workloads []Workload) (bySet map[string][]Workload, sets [][]string) {
	bySet = map[string][]Workload{}
	for _, w := range workloads {
		key := capacity.KeyOf(w.Labels)
		bySet[key] = append(bySet[key], w)
	}
	for _, key := range slices.Sorted(maps.Keys(bySet)) {
		sets = append(sets, bySet[key][0].Labels)
	}
	return bySet, sets
}
