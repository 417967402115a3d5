package rollout

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/netreap/netreap/pkg/internal/packed"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/ledger"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/policy/change"
	"github.com/netreap/netreap/pkg/policy/progress"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

// A team with only a Nomad token asks the leader how far the nodes are. It writes the variable keys.StatusAsk in its
// namespace, and the leader writes keys.StatusAnswer there. So nothing is written at rest, and an answer is never older than its question.

const (
	// mostNodes is how many nodes an Answer lists, those that are not enforcing first.
	mostNodes = 200
	// mostStates is how many states of the mirror an Answerer remembers.
	mostStates = 32
)

// Answer is the leader's reply to one namespace, and shows nothing of the others. Its JSON, in gzip, in base64, is a stored format.
type Answer struct {
	// Asked is the index of the question that the leader had seen before it looked.
	Asked uint64 `json:"asked"`
	// Mirrored has the namespace's variables that the nodes were judged by, with a dot in place of each policy.
	Mirrored map[string]report.Variable `json:"mirrored"`
	// Enforcement has each problem under its policy's name.
	Enforcement Enforcement `json:"enforcement"`
}

// Encode gives the value to store.
func (a Answer) Encode() []byte { return new(packed.Packer[Answer]).Text(a) }

func decodeAnswer(value []byte) (Answer, error) {
	const mostExpanded = 16 << 20
	return packed.FromText[Answer](value, mostExpanded)
}

// Answerer is the leader's side. It is not safe for concurrent use.
type Answerer struct {
	KV      overview.Reader
	Cluster keys.Cluster

	// states are those in which the mirror was seen, the newest last. While other teams keep changing it, nodes are seldom at the newest.
	states []mirrorState
}

type mirrorState struct {
	progress.State
	// digests are by namespace.
	digests map[string]report.Digest
}

// Answer replies to all the questions from one read of the kvstore. asked has the index of each namespace's question.
func (a *Answerer) Answer(ctx context.Context, asked map[string]uint64) (map[string]Answer, error) {
	fleet, err := overview.Stores{KV: a.KV, Cluster: a.Cluster}.Fleet(ctx)
	if err != nil {
		return nil, err
	}
	entries, revision, err := a.KV.List(ctx, a.Cluster.Mirror())
	if err != nil {
		return nil, fmt.Errorf("listing the mirror: %w", err)
	}
	newest := mirrorState{progress.Observe(ledger.VariablesSource(a.Cluster, ""), a.KV.Kind(), entries, revision), map[string]report.Digest{}}
	for _, entry := range entries {
		namespace, _, _ := strings.Cut(strings.TrimPrefix(entry.Key, a.Cluster.Mirror()), "/")
		digest := newest.digests[namespace]
		digest.Toggle(entry.Key, entry.Revision)
		newest.digests[namespace] = digest
	}
	a.states = slices.DeleteFunc(a.states, func(s mirrorState) bool { return s.Digest == newest.Digest })
	a.states = append(a.states[max(0, len(a.states)+1-mostStates):], newest)
	answers := map[string]Answer{}
	for namespace, index := range asked {
		answers[namespace] = a.answer(namespace, index, entries, fleet)
	}
	return answers, nil
}

func (a *Answerer) answer(namespace string, asked uint64, entries []store.Entry, fleet overview.Fleet) Answer {
	folder, answer := a.Cluster.Mirror()+namespace+"/", Answer{Asked: asked, Mirrored: map[string]report.Variable{}}
	g := goal{keys: map[string]bool{}}
	for name, variable := range variablesOf(change.ByName(folder, entries)) {
		if variable.ModifyTime = 0; variable.Policy != "" {
			variable.Policy = "."
		}
		answer.Mirrored[name], g.keys[folder+name] = variable, true
	}
	// Only the states since the namespace last changed count: an earlier one may look the same, as before a policy came and went.
	for _, s := range slices.Backward(a.states) {
		if s.digests[namespace] != a.states[len(a.states)-1].digests[namespace] {
			break
		}
		g.states = slices.Insert(g.states, 0, s.State)
	}
	e := g.judge(fleet, false)
	for i, node := range e.Nodes {
		if e.Nodes[i] = forTeam(node, folder); node.State == Enforcing {
			e.Nodes[i].Policies = len(answer.Mirrored)
		}
	}
	slices.SortStableFunc(e.Nodes, func(a, b Node) int { return isEnforcing(a) - isEnforcing(b) })
	answer.Enforcement = Enforcement{Complete: e.Complete, Enforcing: e.Enforcing, Total: e.Total, Nodes: e.Nodes[:min(len(e.Nodes), mostNodes)]}
	return answer
}

func isEnforcing(n Node) int {
	if n.State == Enforcing {
		return 1
	}
	return 0
}

// forTeam keeps only what cannot name another namespace's jobs or policies.
func forTeam(node Node, folder string) Node {
	shown := Node{Node: report.Node{Name: node.Name, Agent: node.Agent, Delivery: node.Delivery}, State: node.State, Revision: node.Revision}
	for _, p := range node.Problems {
		if name, own := strings.CutPrefix(p.Key, folder); own {
			if p.Key = name; p.Enforcing == report.EnforcingKept || p.Enforcing == report.EnforcingBoth {
				p.Reason = "nothing is removed from it until the node has carried out the rest of the same change"
			}
			shown.Problems = append(shown.Problems, p)
		}
	}
	shown.ProblemCount = len(shown.Problems) + node.ProblemCount - len(node.Problems)
	switch node.State {
	case Faulty:
		kinds := map[string]bool{}
		for _, f := range node.Faults {
			cause, _ := f.Kind.Outline()
			kinds[fmt.Sprintf("%s: %s", f.Kind, cause)] = true
		}
		shown.Error = strings.Join(slices.Sorted(maps.Keys(kinds)), "; ") + "; an administrator can see more"
		shown.Reason = shown.Error
	case Behind:
		shown.Reason = "it has not confirmed the namespace's latest variables; if that lasts, an administrator can see why"
	case Drained:
		shown.Reason = node.Reason
	default:
	}
	return shown
}
