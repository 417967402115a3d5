package diagnose

import (
	"fmt"

	"github.com/netreap/netreap/pkg/report"
)

// findFaults makes a finding of each fault in a node's report. Its check is the fault's kind.
func (r *run) findFaults(node report.Node) {
	if r.skipFaults {
		return
	}
	for _, f := range node.Faults {
		// checkRoom asks the store itself, and finds that once for all nodes.
		if f.Kind != report.FaultStoreFull {
			r.find(Check(f.Kind), fmt.Sprintf("node %s, %s", node.Name, f.Subject), f.Cause, f.Remedy)
		}
	}
	if unlisted := node.FaultCount - len(node.Faults); unlisted > 0 {
		r.Skipped = append(r.Skipped, fmt.Sprintf("node %s: %d more faults do not fit in its report: see its log", node.Name, unlisted))
	}
}
