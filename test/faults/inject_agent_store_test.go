//go:build faults

package faults

import (
	"context"
	"errors"
	"strings"

	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/test/lab"
)

// agentsGroup is a group ID that nothing else on a node has, by which iptables knows the agent's packets.
const agentsGroup = "4242"

// cutAgentFromEtcd leaves the operator its connection. Only the agent's own check, every 30 s, can find
// the cut, so the bound starts when that has failed.
func (i injection) cutAgentFromEtcd(ctx context.Context) error {
	cut := func(action string) error {
		return i.shell(ctx, i.target.Host, "iptables -w %s OUTPUT -p tcp --dport %d -m owner --gid-owner %s -j %s", action, lab.EtcdPort, agentsGroup, reject)
	}
	agent, usual := i.target.Agent, i.target.Agent.Args
	agent.Args = append([]string{"setpriv", "--regid=" + agentsGroup, "--keep-groups"}, usual...)
	err := i.restartSoundly(ctx)
	if agent.Args = usual; err != nil {
		return err
	}
	err = i.suffer(ctx, harm{
		cause: func() error {
			return errors.Join(cut("-I"), i.insist(ctx, func() error {
				if out, err := i.target.Dbg(ctx, "status", "--brief"); !strings.Contains(out, "Kvstore") {
					return errors.Join(err, errors.New("the agent has not noticed"))
				}
				return nil
			}))
		},
		end:   func() error { return cut("-D") },
		fault: report.FaultStoreLost, mentions: []string{"kvstore"},
	})
	return errors.Join(err, i.restartWith(ctx))
}
