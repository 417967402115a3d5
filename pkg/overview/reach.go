package overview

import (
	"context"
	"fmt"
	"slices"

	"github.com/netreap/netreap/pkg/explain"
	"github.com/netreap/netreap/pkg/policy"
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

func subjectsOf(workloads []Workload) explain.IndexedSubjects {
	var subjects explain.Subjects
	for _, w := range workloads {
		subjects.Add(w.Labels)
	}
	return subjects.Indexed()
}

// survey is of some workloads, and the world after them.
type survey struct {
	*explain.Survey
	subjects explain.IndexedSubjects
}

func newSurvey(workloads []Workload) (survey, error) {
	peers := make([]explain.Peer, len(workloads), len(workloads)+1)
	for i, w := range workloads {
		peers[i] = explain.Peer{Labels: w.Labels}
	}
	s, err := explain.NewSurvey(append(peers, explain.Peer{Labels: []string{"reserved:world"}}))
	return survey{s, subjectsOf(workloads)}, err
}

// add takes a policy, and returns the indexes of the workloads that it selects.
func (s survey) add(name string, rules policy.Rules) ([]int, error) {
	selected, err := s.subjects.SelectedBy(rules)
	if err != nil {
		return nil, fmt.Errorf("policy %q: %w", name, err)
	}
	// A policy that selects none of them changes no cell, and is slow to load.
	if len(selected) == 0 {
		return nil, nil
	}
	return selected, s.Add(name, rules)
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
	reach, err := newSurvey(m.Workloads)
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
	fleet, err := s.Fleet(ctx)
	if err != nil {
		return m, err
	}
	if m.Doubts = append([]string{}, policies.Doubts(fleet)...); running > maxMapped {
		m.Doubts = append(m.Doubts, fmt.Sprintf("only the first %d of %d workloads are shown: choose a namespace, or use `netreap explain`", maxMapped, running))
	}
	access, err := reach.Access(ctx, maxMapped+1)
	if err != nil {
		return m, err
	}
	matrix := access.Peers()
	m.Cells = matrix.Cells
	for _, ports := range matrix.Ports {
		m.Ports = append(m.Ports, ports.String())
	}
	return m, nil
}
