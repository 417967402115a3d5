package manage

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/policy/change"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

// goal is the state of one source that nodes should reach.
type goal struct {
	name string
	report.Source
	// keys are the policies whose problems count. With nil, all do.
	keys map[string]bool
	// unmirrored says that the leader has yet to mirror the variables, so no node can be there.
	unmirrored bool
}

func newGoal(name, kind, prefix string, policies map[string]store.Entry, revision uint64) goal {
	var digest report.Digest
	for _, entry := range policies {
		digest.Toggle(entry.Key, entry.Revision)
	}
	return goal{name: name, Source: report.Source{Store: kind, Prefix: prefix, Revision: revision, Digest: digest.String()}}
}

func (g *goal) concern(prefix string, names []string) {
	if names != nil {
		g.keys = map[string]bool{}
	}
	for _, name := range names {
		g.keys[prefix+name] = true
	}
}

type nodeState string

const (
	enforcing nodeState = "enforcing"
	behind    nodeState = "behind"
	refusing  nodeState = "refusing"
	silent    nodeState = "not reporting"
)

type verdict struct {
	report.Node
	State  nodeState `json:"state"`
	Reason string    `json:"reason,omitempty"`
	// Revision is that of the source in question.
	Revision uint64 `json:"revision"`
}

// enforcement is how far the nodes are with a goal.
type enforcement struct {
	Complete   bool                `json:"complete"`
	Enforcing  int                 `json:"enforcing"`
	Total      int                 `json:"total"`
	Nodes      []verdict           `json:"nodes"`
	Leader     *report.Leader      `json:"leader,omitempty"`
	Unfinished []change.Unfinished `json:"unfinished,omitempty"`
}

func (g goal) judge(fleet overview.Fleet, ignoreSilent bool) *enforcement {
	e := &enforcement{Nodes: []verdict{}, Leader: fleet.Leader}
	for _, node := range fleet.Reports {
		state, reason := g.stateOf(node)
		e.Nodes = append(e.Nodes, verdict{Node: node, State: state, Reason: reason, Revision: node.Sources[g.name].Revision})
		if state == enforcing {
			e.Enforcing++
		}
	}
	e.Total = len(e.Nodes)
	for _, name := range fleet.Silent {
		e.Nodes = append(e.Nodes, verdict{Node: report.Node{Name: name}, State: silent})
	}
	if !ignoreSilent {
		e.Total = len(e.Nodes)
	}
	e.Complete = e.Total > 0 && e.Enforcing == e.Total
	return e
}

func (g goal) stateOf(node report.Node) (nodeState, string) {
	source, reads := node.Sources[g.name]
	switch {
	case node.Error != "":
		return behind, node.Error
	case g.unmirrored:
		return behind, "the leader has not mirrored the variables: check that the operators read Nomad Variables, in this namespace"
	case !reads:
		return behind, fmt.Sprintf("it has enforced nothing from %s in %s", g.Prefix, g.Store)
	case source.Store != g.Store || source.Prefix != g.Prefix:
		return behind, fmt.Sprintf("it reads %s in %s, not %s in %s", source.Prefix, source.Store, g.Prefix, g.Store)
	case source.Digest != g.Digest && source.Revision < g.Revision:
		return behind, fmt.Sprintf("it is at revision %d of %d", source.Revision, g.Revision)
	}
	var reasons []string
	for _, p := range node.Problems {
		if g.keys == nil || g.keys[p.Key] {
			reasons = append(reasons, fmt.Sprintf("%s: %s (enforcing %s)", strings.TrimPrefix(p.Key, g.Prefix), p.Reason, p.Enforcing))
		}
	}
	if unlisted := node.ProblemCount - len(node.Problems); unlisted > 0 {
		reasons = append(reasons, fmt.Sprintf("%d problems do not fit in its report: see its log", unlisted))
	}
	if len(reasons) > 0 {
		return refusing, strings.Join(reasons, "; ")
	}
	return enforcing, ""
}

// settled says that more waiting would change nothing.
func (e *enforcement) settled() bool {
	answered := e.Enforcing
	for _, node := range e.Nodes {
		if node.State == refusing {
			answered++
		}
	}
	return e.Total > 0 && answered == e.Total
}

// summary counts the nodes, and names each that does not enforce the goal.
func (e *enforcement) summary() string {
	var text strings.Builder
	fmt.Fprintf(&text, "enforced on %d of %d nodes\n", e.Enforcing, e.Total)
	if len(e.Nodes) == 0 {
		text.WriteString("  no node has reported: check --cluster-name and --kvstore\n")
	}
	for _, node := range e.Nodes {
		if node.State != enforcing {
			fmt.Fprintf(&text, "  %s: %s\n", cli.Text(node.Name), cli.Text(cmp.Or(node.Reason, string(node.State))))
		}
	}
	return text.String()
}

// holding says whether a guard holds a removal anywhere.
func (e *enforcement) holding() bool {
	return e.Leader != nil && len(e.Leader.Holds) > 0 || slices.ContainsFunc(e.Nodes, func(v verdict) bool { return len(v.Holds) > 0 })
}
