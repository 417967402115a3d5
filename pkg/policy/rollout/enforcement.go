package rollout

import (
	"slices"

	"github.com/netreap/netreap/pkg/policy/change"
	"github.com/netreap/netreap/pkg/report"
)

// NodeState says whether a node has caught up with the policies.
type NodeState string

// The states, as commands print them.
const (
	Enforcing NodeState = "enforcing"
	Behind    NodeState = "behind"
	Refusing  NodeState = "refusing"
	Silent    NodeState = "not reporting"
	// Drained is a node with no report that runs nothing. It is not counted, and takes the policies before its next job.
	Drained NodeState = "drained"
	// Faulty is a node whose packets may disagree with the policies. A wait goes on, since a fault can be mended.
	Faulty NodeState = "faulty"
)

// Node is a node's report, with the state that follows from it.
type Node struct {
	report.Node
	State  NodeState `json:"state"`
	Reason string    `json:"reason,omitempty"`
	// Revision is that of the source in question.
	Revision uint64 `json:"revision"`
}

// Enforcement says which nodes have caught up with the policies.
type Enforcement struct {
	Complete  bool           `json:"complete"`
	Enforcing int            `json:"enforcing"`
	Total     int            `json:"total"`
	Nodes     []Node         `json:"nodes"`
	Leader    *report.Leader `json:"leader,omitempty"`
	// Unfinished are the changes that hold back a policy in question.
	Unfinished []change.Unfinished `json:"unfinished,omitempty"`
}

// settled says that more waiting would change nothing.
func (e *Enforcement) settled() bool {
	answered := e.Enforcing
	for _, node := range e.Nodes {
		if node.State == Refusing {
			answered++
		}
	}
	return e.Complete || e.Total > 0 && answered == e.Total
}

// HoldsRemovals says whether a guard holds a removal anywhere.
func (e *Enforcement) HoldsRemovals() bool {
	return e.Leader != nil && len(e.Leader.Holds) > 0 || slices.ContainsFunc(e.Nodes, func(n Node) bool { return len(n.Holds) > 0 })
}
