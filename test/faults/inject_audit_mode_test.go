//go:build faults

package faults

import (
	"context"
	"fmt"
	"slices"

	"github.com/netreap/netreap/pkg/report"
)

// sufferAuditMode takes the switch that turns audit mode on and off.
func (i injection) sufferAuditMode(ctx context.Context, turn func(on bool) error) error {
	return i.suffer(ctx, harm{
		cause: func() error { return turn(true) },
		end:   func() error { return turn(false) },
		reach: wholeNode, probes: []probe{i.strayProbe()},
		fault: report.FaultNotEnforcing, mentions: []string{"audit"},
		meanwhile: func() error { return i.awaitWrong(ctx, i.strayProbe()) },
	})
}

func (i injection) auditAgent(ctx context.Context) error {
	return i.sufferAuditMode(ctx, func(on bool) error { return i.dbg(ctx, "config", fmt.Sprint("PolicyAuditMode=", on)) })
}

func (i injection) auditEndpoint(ctx context.Context) error {
	web := fmt.Sprint(i.born[i.webs[i.node].ID].id)
	return i.sufferAuditMode(ctx, func(on bool) error { return i.dbg(ctx, "endpoint", "config", web, fmt.Sprint("PolicyAuditMode=", on)) })
}

func (i injection) auditFromStart(ctx context.Context) error {
	agent, usual := i.target.Agent, i.target.Agent.Args
	return i.sufferAuditMode(ctx, func(on bool) error {
		agent.Args = append(slices.Clone(usual), fmt.Sprint("--policy-audit-mode=", on))
		defer func() { agent.Args = usual }()
		return agent.Restart(ctx)
	})
}
