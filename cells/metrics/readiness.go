package metrics

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/netreap/netreap/pkg/report"
)

// readiness answers /readyz. It gives only the outline of a fault, whose own text may name a job or a policy.
func readiness(w http.ResponseWriter, awaited string, faults []report.Fault) {
	var reasons []string
	if awaited != "" {
		reasons = append(reasons, "waiting for "+awaited)
	}
	counts := countByKind(faults)
	for _, kind := range report.FaultKinds() {
		if counts[kind] > 0 {
			cause, remedy := kind.Outline()
			reasons = append(reasons, fmt.Sprintf("%s: %s; %s. `netreap status` on the node has the details", kind, cause, remedy))
		}
	}
	if len(reasons) > 0 {
		http.Error(w, strings.Join(reasons, "\n"), http.StatusServiceUnavailable)
		return
	}
	_, _ = fmt.Fprintln(w, "ok")
}

func countByKind(faults []report.Fault) map[report.FaultKind]int {
	counts := map[report.FaultKind]int{}
	for _, f := range faults {
		counts[f.Kind]++
	}
	return counts
}
