//go:build faults

package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/netreap/netreap/pkg/report"
)

const noEnvoy = "http-rule-no-envoy"

// storeHTTPRule gives web on the step's node a rule that only Envoy enforces. The lab has no Envoy.
func (i injection) storeHTTPRule(ctx context.Context) error {
	rules := fmt.Sprintf(`[{"endpointSelector": {"matchLabels": {"netreap:nomad.job_id": "web", "netreap:nomad.task_group_id": %q}},
		"ingress": [{"fromEntities": ["world"], "toPorts": [{"ports": [{"port": "9231", "protocol": "TCP"}], "rules": {"http": [{"method": "GET"}]}}]}]}]`,
		[]string{"near", "far"}[i.node])
	// While it waits for Envoy the agent takes 10 s for each change, so the churn would keep the remedy from arriving.
	if err := i.insist(ctx, func() error { return i.policies.change(ctx, func() { i.policies.resting = true }) }); err != nil {
		return err
	}
	if err := i.awaitReports(ctx); err != nil {
		return err
	}
	return i.suffer(ctx, harm{
		cause: func() error { return i.storeExtra(ctx, map[string]string{"http": rules}) },
		end:   func() error { return i.takeHTTPRuleOut(ctx) },
		reach: wholeNode,
		fault: report.FaultEndpointStuck, mentions: []string{"Envoy does not run", "http"},
	})
}

// takeHTTPRuleOut does as the node's faults say: it deletes the rule, and restarts the agent if they then ask for that.
func (i injection) takeHTTPRuleOut(ctx context.Context) error {
	if err := i.storeExtra(ctx, nil); err != nil {
		return err
	}
	var restart bool
	err := i.insist(ctx, func() error {
		r, err := i.report(ctx, i.target)
		restart = slices.ContainsFunc(r.Faults, func(f report.Fault) bool { return strings.Contains(f.Cause, "still waits for Envoy") })
		if err == nil && !restart && len(r.Faults) > 0 {
			return fmt.Errorf("it has %q", r.Faults)
		}
		return err
	})
	if err == nil && restart {
		// An agent that waits for Envoy takes a minute to obey SIGTERM.
		err = errors.Join(i.target.Agent.Kill(), i.target.Agent.Start(ctx))
	}
	return errors.Join(err, i.policies.change(ctx, func() { i.policies.resting = false }))
}
