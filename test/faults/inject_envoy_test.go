//go:build faults

package faults

import (
	"context"
	"fmt"

	"github.com/netreap/netreap/pkg/report"
)

const noEnvoy = "http-rule-no-envoy"

// storeHTTPRule gives web on the step's node a rule that only Envoy enforces. The lab has no Envoy.
func (i injection) storeHTTPRule(ctx context.Context) error {
	rules := fmt.Sprintf(`[{"endpointSelector": {"matchLabels": {"netreap:nomad.job_id": "web", "netreap:nomad.task_group_id": %q}},
		"ingress": [{"fromEntities": ["world"], "toPorts": [{"ports": [{"port": "9231", "protocol": "TCP"}], "rules": {"http": [{"method": "GET"}]}}]}]}]`,
		[]string{"near", "far"}[i.node])
	return i.suffer(ctx, harm{
		cause: func() error { return i.storeExtra(ctx, map[string]string{"http": rules}) },
		// The agent would go on waiting for Envoy for minutes.
		end: func() error {
			if err := i.storeExtra(ctx, nil); err != nil {
				return err
			}
			return i.target.Agent.Restart(ctx)
		},
		reach: wholeNode,
		fault: report.FaultEndpointStuck, mentions: []string{"Envoy does not run", "http"},
	})
}
