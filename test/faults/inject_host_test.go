//go:build faults

package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/test/lab"
)

// These harms come from host policies. The suite's agents have no host firewall, but for the time of such a harm.

const (
	// closedPort is one on the hub and the nodes that no host policy here allows.
	closedPort uint16 = 8081
	// natPort is where the hub also serves etcd, to a node that translates its address.
	natPort uint16 = 12379

	onlyToNodes = `[{"nodeSelector": {}, "egress": [{"toEntities": ["remote-node"]}]}]`
)

// onlyToServers closes a node's egress, but for the other nodes, its workloads and the hub's servers.
func onlyToServers() string {
	var ports []string
	for _, port := range []uint16{
		lab.EtcdPort, lab.ConsulPort, lab.NomadRPCPort, nomadServerPort(1, lab.NomadRPCPort), nomadServerPort(2, lab.NomadRPCPort),
	} {
		ports = append(ports, fmt.Sprintf(`{"port": "%d", "protocol": "TCP"}`, port))
	}
	return fmt.Sprintf(`[{"nodeSelector": {}, "egress": [{"toEntities": ["remote-node"]}, {"toCIDR": ["%s/32"], "toPorts": [{"ports": [%s]}]}]}]`,
		lab.HubIP, strings.Join(ports, ", "))
}

func (i injection) storeHostPolicy(ctx context.Context, rules string) error {
	return i.storeExtra(ctx, map[string]string{"host": rules})
}

// restartWith restarts the node's agent with more flags, which its next start no longer has.
func (i injection) restartWith(ctx context.Context, flags ...string) error {
	agent, usual := i.target.Agent, i.target.Agent.Args
	if i.setup.agent == lab.Cilium115 {
		// With other flags this agent replaces its programs, and can lose a packet as it does: see docs/faults.md.
		i.expose(i.target, bothWays)
	}
	agent.Args = append(slices.Clone(usual), flags...)
	defer func() { agent.Args = usual }()
	return agent.Restart(ctx)
}

// restartSoundly is restartWith, and then waits until the node has its rules again.
func (i injection) restartSoundly(ctx context.Context, flags ...string) error {
	if err := i.restartWith(ctx, flags...); err != nil {
		return err
	}
	return i.insist(ctx, func() error {
		_, err := i.Hub.Netreap(ctx, i.command("status", "--wait", "--timeout=3s")...)
		return errors.Join(err, checkAll(i.standingProbes()))
	})
}

var hostFirewall = []string{"--enable-host-firewall", "--devices=eth0"}

func (i injection) withHostFirewall(ctx context.Context, during func() error) error {
	err := i.restartSoundly(ctx, hostFirewall...)
	if err == nil {
		err = during()
	}
	return errors.Join(err, i.restartWith(ctx))
}

// reachesServers opens new connections from the node.
func (i injection) reachesServers() error {
	return lab.CheckAll(lab.Expect(i.target, i.Hub, lab.EtcdPort, true), lab.Expect(i.target, i.Hub, lab.NomadRPCPort, true))
}

// throughout calls check all the time while during runs, and each failure is a breach.
func (i injection) throughout(ctx context.Context, broken invariant, check, during func() error) error {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for pause.For(ctx, probeInterval) {
			if err := check(); err != nil {
				i.result.breach(broken, "%v", err)
			}
		}
	}()
	defer func() { cancel(); <-done }()
	return during()
}

// voidHostRule stores a deny that the agent takes and does not carry out. The fault's remedy must then make it work.
func (i injection) voidHostRule(ctx context.Context) error {
	rules := fmt.Sprintf(`[{"nodeSelector": {}, "ingress": [{"fromEntities": ["all"]}],
		"ingressDeny": [{"fromEntities": ["world"], "toPorts": [{"ports": [{"port": "%d", "protocol": "TCP"}]}]}]}]`, closedPort)
	err := i.suffer(ctx, harm{
		cause: func() error { return i.storeHostPolicy(ctx, rules) },
		end:   func() error { return i.storeExtra(ctx, nil) },
		fault: report.FaultRuleVoid, mentions: []string{`"host"`, "--enable-host-firewall"},
		meanwhile: func() error {
			if err := errors.Join(lab.Expect(i.Hub, i.target, closedPort, true).Check(), i.restartWith(ctx, hostFirewall...)); err != nil {
				return err
			}
			i.within(ctx, time.Now(), "the deny, with the host firewall on", func() error {
				r, err := i.report(ctx, i.target)
				if len(r.Faults) > 0 {
					err = fmt.Errorf("the node has %q", r.Faults)
				}
				return errors.Join(err, lab.Expect(i.Hub, i.target, closedPort, false).Check())
			})
			return nil
		},
	})
	return errors.Join(err, i.restartWith(ctx))
}

// lockOut stores a policy that the node must never enforce.
func (i injection) lockOut(ctx context.Context) error {
	return i.withHostFirewall(ctx, func() error {
		return i.throughout(ctx, noLockOut, i.reachesServers, func() error {
			return i.suffer(ctx, harm{
				cause: func() error { return i.storeHostPolicy(ctx, onlyToNodes) },
				end:   func() error { return i.storeExtra(ctx, nil) },
				fault: report.FaultLockedOut, mentions: []string{`"host"`, "refused", lab.HubIP},
			})
		})
	})
}

// lockOutBehindNAT stores a policy that allows etcd's port, on a node whose packets to etcd leave for another.
func (i injection) lockOutBehindNAT(ctx context.Context) error {
	translate := func(action string) error {
		return errors.Join(
			i.shell(ctx, i.Hub, "iptables -w -t nat %s PREROUTING -p tcp --dport %d -j REDIRECT --to-ports %d", action, natPort, lab.EtcdPort),
			i.shell(ctx, i.target.Host, "iptables -w -t nat %s OUTPUT -d %s -p tcp --dport %d -j DNAT --to-destination :%d", action, lab.HubIP, lab.EtcdPort, natPort))
	}
	return i.withHostFirewall(ctx, func() error {
		return errors.Join(translate("-I"), i.suffer(ctx, harm{
			cause: func() error { return i.storeHostPolicy(ctx, onlyToServers()) },
			end:   func() error { return i.storeExtra(ctx, nil) },
			fault: report.FaultLockedOut, mentions: []string{`"host"`, "undone", "the kvstore"},
			meanwhile: func() error { return i.insist(ctx, i.reachesServers) },
		}), translate("-D"))
	})
}

// lockOutAtStart turns the host firewall on under a policy that the node has had since before.
func (i injection) lockOutAtStart(ctx context.Context) error {
	err := i.suffer(ctx, harm{
		cause: func() error {
			err := errors.Join(i.storeHostPolicy(ctx, onlyToNodes), i.insist(ctx, func() error {
				_, err := i.faultOf(ctx, harm{fault: report.FaultRuleVoid})
				return err
			}))
			return errors.Join(err, i.restartWith(ctx, hostFirewall...))
		},
		end:   func() error { return i.storeExtra(ctx, nil) },
		fault: report.FaultLockedOut, mentions: []string{`"host"`, "refused"},
		meanwhile: func() error { return i.insist(ctx, i.reachesServers) },
	})
	return errors.Join(err, i.restartWith(ctx))
}

// lockOutBySetting has the host firewall deny by default with no host policy. Only the node itself can say so.
func (i injection) lockOutBySetting(ctx context.Context) error {
	return i.withHostFirewall(ctx, func() error {
		return i.suffer(ctx, harm{
			cause: func() error { return i.dbg(ctx, "config", "PolicyEnforcement=always") },
			end:   func() error { return i.dbg(ctx, "config", "PolicyEnforcement=default") },
			reach: cutOff,
			fault: report.FaultLockedOut, mentions: []string{"PolicyEnforcement=default"},
			meanwhile: func() error { return i.insist(ctx, lab.Expect(i.target, i.Hub, lab.EtcdPort, false).Check) },
		})
	})
}

// loseStoreUnderHostPolicy drops the node's packets to etcd, as a lock-out would, and kills the operator. The sound policy must hold.
func (i injection) loseStoreUnderHostPolicy(ctx context.Context) error {
	const outage = 25 * time.Second
	closed := lab.Expect(i.target, i.Hub, closedPort, false).Check
	return i.withHostFirewall(ctx, func() error {
		err := errors.Join(i.storeHostPolicy(ctx, onlyToServers()), i.insist(ctx, closed), i.insist(ctx, i.reachesServers))
		if err != nil {
			return err
		}
		// The policy's trial ends meanwhile.
		pause.For(ctx, 3*time.Second)
		err = i.throughout(ctx, refusedStaysOut, closed, func() error {
			return i.cut(ctx, drop, []uint16{lab.EtcdPort}, func() error {
				pause.For(ctx, outage/2)
				defer pause.For(ctx, outage/2)
				return i.killOperator(ctx)
			})
		})
		return errors.Join(err, i.storeExtra(ctx, nil), i.insist(ctx, lab.Expect(i.target, i.Hub, closedPort, true).Check))
	})
}
