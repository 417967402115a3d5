package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/policy/catalog"
	"github.com/netreap/netreap/pkg/policy/change"
	"github.com/netreap/netreap/pkg/policy/progress"
	"github.com/netreap/netreap/pkg/report"
)

// goal is what nodes should reach.
type goal struct {
	// states are those that the source has been seen in since it was written, the newest last. Any of them will do.
	states []progress.State
	// keys are the policies in question. With nil, all are.
	keys map[string]bool
	// unmirrored says that the leader has yet to mirror the variables, so no node can be there.
	unmirrored bool
}

// keysOf returns the keys, under folder, of the policies that a plan is about. It returns nil for no plan.
func keysOf(plan *catalog.Plan, folder string) map[string]bool {
	if plan == nil {
		return nil
	}
	inQuestion := map[string]bool{}
	for _, name := range plan.Names() {
		inQuestion[folder+name] = true
	}
	return inQuestion
}

// holding returns the changes that, in a state, hold back a policy in question.
func (g goal) holding(state progress.State) []change.Unfinished {
	return slices.DeleteFunc(slices.Clone(state.Unfinished), func(u change.Unfinished) bool {
		for key := range g.keys {
			if u.Holds(strings.TrimPrefix(key, state.Prefix)) {
				return false
			}
		}
		return g.keys != nil
	})
}

func (g goal) judge(fleet overview.Fleet, ignoreSilent bool) *Enforcement {
	newest := g.states[len(g.states)-1]
	e := &Enforcement{Nodes: []Node{}, Leader: fleet.Leader, Unfinished: g.holding(newest)}
	whole := slices.DeleteFunc(slices.Clone(g.states), func(s progress.State) bool { return len(g.holding(s)) > 0 })
	for _, reported := range fleet.Reports {
		node := Node{Node: reported, State: Behind, Revision: reported.Sources[newest.Name].Revision}
		switch {
		case len(reported.Faults) > 0:
			node.State, node.Reason = Faulty, strings.Join(reported.Errors(), "\n")
		case reported.Error != "":
			node.Reason = reported.Error
		case g.unmirrored:
			node.Reason = "the leader has not mirrored the variables: check that the operators read Nomad Variables, in this namespace"
		case !slices.ContainsFunc(whole, func(s progress.State) bool { return s.Lag(reported) == "" }):
			node.Reason = cmp.Or(newest.Lag(reported), "an unfinished change holds policies back")
		default:
			if node.State, node.Reason = Refusing, g.refusals(reported, newest.Prefix); node.Reason == "" {
				node.State = Enforcing
				e.Enforcing++
			}
		}
		e.Nodes = append(e.Nodes, node)
	}
	e.Total = len(e.Nodes)
	for _, name := range fleet.Silent {
		e.Nodes = append(e.Nodes, Node{Node: report.Node{Name: name}, State: Silent})
	}
	if !ignoreSilent {
		e.Total = len(e.Nodes)
	}
	for _, name := range fleet.Drained {
		e.Nodes = append(e.Nodes, Node{Node: report.Node{Name: name}, State: Drained, Reason: "drained: it runs nothing, and takes the policies before its next job"})
	}
	e.Complete = e.Enforcing == e.Total && (e.Total > 0 || len(fleet.Drained) > 0 && len(fleet.Silent) == 0)
	return e
}

// refusals says which of the policies in question a node does not enforce as written.
func (g goal) refusals(node report.Node, prefix string) string {
	var reasons []string
	for _, p := range node.Problems {
		if g.keys == nil || g.keys[p.Key] {
			reasons = append(reasons, fmt.Sprintf("%s: %s (enforcing %s)", cmp.Or(strings.TrimPrefix(p.Key, prefix), p.Key), p.Reason, p.Enforcing))
		}
	}
	if unlisted := node.ProblemCount - len(node.Problems); unlisted > 0 {
		reasons = append(reasons, fmt.Sprintf("%d problems do not fit in its report: see its log", unlisted))
	}
	return strings.Join(reasons, "; ")
}
