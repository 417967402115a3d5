//go:build e2e

package e2e

import (
	"fmt"
	"strings"
)

func ruleList(rules ...string) string { return "[" + strings.Join(rules, ",") + "]" }

func jobSelector(job string) string {
	return fmt.Sprintf(`{"matchLabels": {"netreap:nomad.job_id": %q}}`, job)
}

func toPort(port uint16) string {
	return fmt.Sprintf(`"toPorts": [{"ports": [{"port": "%d", "protocol": "TCP"}]}]`, port)
}

// allowRule lets the job peer reach the job subject on a port.
func allowRule(subject, peer string, port uint16) string {
	return fmt.Sprintf(`{"endpointSelector": %s, "ingress": [{"fromEndpoints": [%s], %s}]}`,
		jobSelector(subject), jobSelector(peer), toPort(port))
}
