package diagnose

import (
	"slices"

	"github.com/netreap/netreap/pkg/report"
)

// checkFlows finds nothing unless some node has --flows.
func (r *run) checkFlows(reports []report.Node) {
	if !slices.ContainsFunc(reports, func(node report.Node) bool { return node.Flows != nil }) {
		return
	}
	const effect = ", so drafts and `apply --safe` lack its connections"
	for _, node := range reports {
		switch subject := "node " + node.Name; {
		case node.Flows == nil:
			r.find(Flows, subject, "its operator runs without --flows"+effect, "give every operator --flows")
		case node.Flows.Problem != "":
			r.find(Flows, subject, node.Flows.Problem+effect, node.Flows.Remedy)
		case node.Flows.Verbose:
			r.find(Flows, subject, "its agent makes events of every packet, which slows traffic and loses events under load", "start the agent with --monitor-aggregation=medium")
		}
	}
}
