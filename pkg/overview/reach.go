package overview

import (
	"context"
	"fmt"
	"slices"
)

// maxMapped bounds a Map, which grows with the square of its workloads.
const maxMapped = 1500

// Map says which running workloads may reach which, by the stored policies.
type Map struct {
	// Namespaces are all that run something, even if the map is of one.
	Namespaces []string   `json:"namespaces"`
	Workloads  []Workload `json:"workloads"`
	// Cells[from][to] is an index into Ports, whose first means no access. After the
	// workloads comes one more row and column: the world outside, less what CIDR and DNS rules allow.
	Cells [][]int32 `json:"cells"`
	Ports []string  `json:"ports"`
	// Governing names the policies that select each workload.
	Governing [][]string `json:"governing"`
	Doubts    []string   `json:"doubts"`
}

// Map maps one namespace, or with "" all.
func (s Stores) Map(ctx context.Context, namespace string) (Map, error) {
	m := Map{Namespaces: []string{}, Workloads: []Workload{}}
	identities, err := s.Identities(ctx)
	if err != nil {
		return m, err
	}
	for _, w := range identities.Running {
		m.Namespaces = append(m.Namespaces, w.Namespace)
		if namespace == "" || namespace == w.Namespace {
			m.Workloads = append(m.Workloads, w)
		}
	}
	running := len(m.Workloads)
	m.Namespaces, m.Workloads = slices.Compact(m.Namespaces), m.Workloads[:min(running, maxMapped)]
	for range m.Workloads {
		m.Governing = append(m.Governing, []string{})
	}
	fleet, err := s.Fleet(ctx)
	if err != nil {
		return m, err
	}
	layout := NewLayout(fleet)
	reach, err := newSurvey(m.Workloads, layout)
	if err != nil {
		return m, err
	}
	policies, err := s.eachPolicy(ctx, func(one Policy) error {
		selected, err := reach.add(one.Name, one.Rules)
		for _, i := range selected {
			m.Governing[i] = append(m.Governing[i], one.Name)
		}
		return err
	})
	if err != nil {
		return m, err
	}
	for _, names := range m.Governing {
		slices.Sort(names)
	}
	if m.Doubts = append(append([]string{}, policies.Doubts(fleet)...), layout.Doubts()...); running > maxMapped {
		m.Doubts = append(m.Doubts, fmt.Sprintf("only the first %d of %d workloads are shown: choose a namespace, or use `netreap explain`", maxMapped, running))
	}
	access, err := reach.Access(ctx, maxMapped+afterWorkloads)
	if err != nil {
		return m, err
	}
	matrix := access.Peers()
	shown := len(m.Workloads) + atOutside + 1
	for _, row := range matrix.Cells[:shown] {
		m.Cells = append(m.Cells, row[:shown])
	}
	for _, ports := range matrix.Ports {
		m.Ports = append(m.Ports, ports.String())
	}
	return m, nil
}
