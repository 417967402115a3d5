package overview

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/netreap/netreap/pkg/explain"
	"github.com/netreap/netreap/pkg/explain/ways"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/report"
)

func subjectsOf(workloads []Workload) explain.IndexedSubjects {
	var subjects explain.Subjects
	for _, w := range workloads {
		subjects.Add(w.Labels)
	}
	return subjects.Indexed()
}

// A survey has these peers after its workloads. The index of each is the number of workloads plus its constant.
const (
	atOutside = iota
	atHost
	atRemoteNode
	afterWorkloads
)

// survey is an explain.Survey whose peers are some workloads, then the world, a workload's own node, and any other node.
type survey struct {
	*explain.Survey
	subjects explain.IndexedSubjects
	// withPorts adds to a policy the rules for its port labels.
	withPorts func(policy.Rules) policy.Rules
}

// newSurvey starts with what the nodes' settings do. Where a workload's nodes differ, the strictest counts.
// Any addresses are the last peers.
func newSurvey(workloads []Workload, layout *Layout, addresses ...netip.Addr) (survey, error) {
	peers := make([]explain.Peer, len(workloads), len(workloads)+afterWorkloads)
	for i, w := range workloads {
		peers[i] = explain.Peer{Labels: w.Labels}
	}
	for _, label := range []string{policy.LabelWorld, ways.LabelHost, ways.LabelRemoteNode} {
		peers = append(peers, explain.Peer{Labels: []string{label}})
	}
	for _, address := range addresses {
		peers = append(peers, explain.Peer{Address: address})
	}
	s, err := explain.NewSurvey(peers)
	if err != nil {
		return survey{}, err
	}
	var closed []int
	// admitting groups the workloads by the ports on which they let the host in. Both maps are keyed by the text of those ports.
	admitting, ports := map[string][]int{}, map[string]explain.Ports{}
	if slices.ContainsFunc(layout.Nodes, func(n *ways.Node) bool {
		return n.Enforcement == report.EnforceAlways || n.AllowLocalhost || n.AllowChecks
	}) {
		for i, w := range workloads {
			places := layout.Places(w)
			if slices.ContainsFunc(places, func(p ways.Place) bool { return p.Node.Enforcement == report.EnforceAlways }) {
				closed = append(closed, i)
			}
			if open := openToHost(places); len(open) > 0 {
				admitting[open.String()], ports[open.String()] = append(admitting[open.String()], i), open
			}
		}
	}
	s.Close(closed)
	for _, key := range slices.Sorted(maps.Keys(admitting)) {
		s.Admit(len(workloads)+atHost, admitting[key], ports[key])
	}
	made := survey{s, subjectsOf(workloads), layout.portResolver(workloads)}
	for _, w := range workloads {
		if w.Own != nil && err == nil {
			rules, _ := policy.Decode(w.Own.Rules) // They were encoded by this program.
			_, err = made.add(w.Own.Name(), rules)
		}
	}
	return made, err
}

// openToHost lists the ports on which the settings of a workload's nodes let them in.
func openToHost(places []ways.Place) (open explain.Ports) {
	if len(places) > 0 && !slices.ContainsFunc(places, func(p ways.Place) bool { return !p.Node.AllowLocalhost }) {
		return explain.AllPorts()
	}
	for _, p := range places {
		if len(p.Checks) > 0 && !p.Node.AllowChecks && !p.Node.AllowLocalhost {
			return nil
		}
		for _, check := range p.Checks {
			if check.Port != 0 {
				open = open.With(explain.TCP(check.Port))
			}
		}
	}
	return open
}

// add takes a policy, and returns the indexes of the workloads that it selects.
func (s survey) add(name string, rules policy.Rules) ([]int, error) {
	selected, engine, err := s.load(name, rules)
	if err != nil || engine == nil {
		return selected, err
	}
	return selected, s.AddLoaded(engine)
}

// load gives no engine for a policy that selects none of the workloads: it changes no cell, and is slow to load.
func (s survey) load(name string, rules policy.Rules) (selected []int, engine *explain.Engine, err error) {
	if selected, err = s.subjects.SelectedBy(rules); err != nil {
		return nil, nil, fmt.Errorf("policy %q: %w", name, err)
	} else if len(selected) == 0 {
		return nil, nil, nil
	}
	engine, err = explain.New(map[string]policy.Rules{name: s.withPorts(rules)})
	return selected, engine, err
}
