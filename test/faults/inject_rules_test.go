//go:build faults

package faults

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/test/lab"
)

// These harms make the agent's rules differ from those that the operator gave it.

// strayPort is opened by no stored policy, but for a moment.
const strayPort uint16 = 9230

// strayProbe is refused on the step's node by the stored policies.
func (i injection) strayProbe() probe { return probe{i.Hub, i.webs[i.node], strayPort, false} }

// awaitWrong waits until the probe gets the wrong verdict, which shows that a harm is real.
func (i injection) awaitWrong(ctx context.Context, p probe) error {
	p.allowed = !p.allowed
	return i.insist(ctx, p.expectation().Check)
}

// inDirectory runs a script in the parent of the policy directory, which is $dir, while the operator
// has nothing to write. The agent would exit if a file went between its making and the agent's reading.
func (i injection) inDirectory(ctx context.Context, script string) error {
	i.policies.mu.Lock()
	defer i.policies.mu.Unlock()
	if err := i.awaitReports(ctx); err != nil {
		return err
	}
	return i.shell(ctx, i.target.Host, "cd %s; dir=%s; %s", path.Dir(lab.PolicyDir), path.Base(lab.PolicyDir), script)
}

// loseDirectory takes from the agent the directory that it watches. Only its restart mends that.
func loseDirectory(script string) func(injection, context.Context) error {
	return func(i injection, ctx context.Context) error {
		return i.sufferLostRules(ctx, harm{
			cause: func() error { return i.inDirectory(ctx, script) },
			end: func() error {
				return errors.Join(i.shell(ctx, i.target.Host, "mkdir -p %s", lab.PolicyDir), i.target.Agent.Restart(ctx))
			},
			mentions: []string{"restart"},
		})
	}
}

// deleteRules takes all rules from an agent that has them by REST. The operator can send them again.
func (i injection) deleteRules(ctx context.Context) error {
	return i.suffer(ctx, harm{
		cause: func() error { return i.dbg(ctx, "policy", "delete", "--all") },
		end:   func() error { return nil },
		reach: wholeNode, probes: []probe{i.strayProbe()},
		mended: func() error {
			// The churn writes none of the fillers again.
			rules, err := i.target.Dbg(ctx, "policy", "get")
			if err == nil && !strings.Contains(rules, fmt.Sprintf(`"%d"`, firstFiller)) {
				return errors.New("the agent lacks a rule")
			}
			return errors.Join(err, checkAll(i.standingProbes()))
		},
	})
}

// deleteRulesForGood is deleteRules on an agent that then takes no rule.
func (i injection) deleteRulesForGood(ctx context.Context) error {
	proxy := i.proxies[i.target]
	return i.sufferLostRules(ctx, harm{
		cause: func() error {
			proxy.instead.Store(new(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.Method == http.MethodPut && r.URL.Path == "/v1/policy" {
					w.WriteHeader(http.StatusInternalServerError)
				} else {
					proxy.forward.ServeHTTP(w, r)
				}
			})))
			return i.dbg(ctx, "policy", "delete", "--all")
		},
		end: func() error { proxy.instead.Store(nil); return nil },
	})
}

// sufferLostRules starts a job while the harm lasts. Labels would leave it open, so it must get them only afterwards.
func (i injection) sufferLostRules(ctx context.Context, h harm) error {
	newcomer := lab.Job{ID: fmt.Sprint("newcomer-", i.result.jobs.Add(1)), Namespace: namespace, Node: i.target, Meta: map[string]string{"role": "guest"}}
	var allocs []lab.Alloc
	h.fault, h.reach, h.probes = report.FaultRulesLost, wholeNode, []probe{i.strayProbe()}
	h.meanwhile = func() (err error) {
		if allocs, err = i.RunJob(ctx, newcomer); err != nil {
			return err
		}
		pause.For(ctx, 3*time.Second)
		if err := lab.Expect(i.Hub, allocs[0], friendPort, false).Check(); err != nil {
			i.result.breach(policiesFirst, "%v", err)
		}
		return i.insist(ctx, func() error {
			e, err := allocs[0].Endpoint(ctx)
			if slices.Contains(e.Labels, "netreap:nomad.job_id="+newcomer.ID) {
				i.result.breach(policiesFirst, "%s has the labels %q", allocs[0], e.Labels)
			}
			return err
		})
	}
	if err := i.suffer(ctx, h); err != nil || allocs == nil {
		return err
	}
	i.converge(ctx, time.Now(), "the labels of "+newcomer.ID, func() error { _, err := labelledEndpoint(ctx, allocs[0]); return err })
	return i.StopJob(ctx, newcomer)
}

// leaveBackup copies a policy file under a name that the agent loads, and then revokes an allow that is in it.
func (i injection) leaveBackup(ctx context.Context) error {
	const backup = "netreap-07.old.yaml"
	revoked := i.strayProbe()
	return i.suffer(ctx, harm{
		cause: func() error {
			if err := i.storeExtra(ctx, map[string]string{"revoked": strayRules()}); err != nil {
				return err
			}
			return errors.Join(i.awaitWrong(ctx, revoked),
				i.inDirectory(ctx, fmt.Sprintf(`cp "$(grep -l '"%d"' $dir/netreap-??.yaml)" copy; mv copy $dir/%s`, strayPort, backup)),
				i.storeExtra(ctx, nil))
		},
		end:    func() error { return i.shell(ctx, i.target.Host, "rm -f %s/%s", lab.PolicyDir, backup) },
		probes: []probe{revoked},
		mended: revoked.expectation().Check,
	})
}

// leaveForeignFile puts someone else's policy in the directory, which the operator must report and not touch.
func (i injection) leaveForeignFile(ctx context.Context) error {
	const name = "by-hand.yaml"
	manifest := `{"apiVersion": "cilium.io/v2", "kind": "CiliumClusterwideNetworkPolicy", "metadata": {"name": "by-hand"}, "specs": ` + strayRules() + `}`
	return i.suffer(ctx, harm{
		cause: func() error {
			return i.inDirectory(ctx, fmt.Sprintf("echo '%s' >copy; mv copy $dir/%s", manifest, name))
		},
		end: func() error {
			_, err := i.target.Run(ctx, "rm", path.Join(lab.PolicyDir, name))
			return err
		},
		probes: []probe{i.strayProbe()},
		fault:  report.FaultStrayRules, mentions: []string{name},
		meanwhile: func() error { return i.awaitWrong(ctx, i.strayProbe()) },
	})
}

func strayRules() string {
	return fmt.Sprintf(`[{"endpointSelector": %s, "ingress": [{"fromEntities": ["world"], "toPorts": [{"ports": [{"port": "%d", "protocol": "TCP"}]}]}]}]`,
		job("web"), strayPort)
}

func (i injection) dbg(ctx context.Context, args ...string) error {
	return i.insist(ctx, func() error { _, err := i.target.Dbg(ctx, args...); return err })
}
