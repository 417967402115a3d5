//go:build faults

package faults

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/netreap/netreap/pkg/identities"
	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/test/lab"
)

// These harms give a job of their own more peers times ports than its policy map holds.

const (
	// crowded is the role of those jobs. friend may reach them on friendPort and deniedPort, until a deny is added.
	crowded            = "crowded"
	deniedPort  uint16 = 9240
	firstOfMany uint16 = 9400
)

// crowdedJob has an ID that no other step uses.
func (i injection) crowdedJob(name, roleName string) lab.Job {
	return lab.Job{ID: fmt.Sprint(name, "-", time.Now().UnixMilli()), Namespace: namespace, Node: i.target, Meta: map[string]string{"role": roleName}}
}

func crowdedPolicies() map[string]string {
	return map[string]string{
		"crowded/friend": allow(role(crowded), job("friend"), friendPort),
		"crowded/denied": allow(role(crowded), job("friend"), deniedPort),
		"crowded/world":  fmt.Sprintf(`[{"endpointSelector": %s, "ingress": [{"fromEntities": ["world"], %s}]}]`, role(crowded), toPorts(worldPort, 1)),
	}
}

func toPorts(first uint16, count int) string {
	ports := make([]string, count)
	for n := range ports {
		ports[n] = fmt.Sprintf(`{"port": "%d", "protocol": "TCP"}`, int(first)+n)
	}
	return `"toPorts": [{"ports": [` + strings.Join(ports, ",") + `]}]`
}

// withJobs runs jobs under those policies for as long as do lasts.
func (i injection) withJobs(ctx context.Context, extra map[string]string, jobs []lab.Job, do func([]lab.Alloc) error) error {
	if err := i.storeExtra(ctx, maps.Clone(extra)); err != nil {
		return err
	}
	allocs, err := i.RunJobs(ctx, jobs...)
	if err == nil {
		err = i.insist(ctx, probe{i.friend, allocs[0], deniedPort, true}.expectation().Check)
	}
	if err == nil {
		err = do(allocs)
	}
	for _, j := range jobs {
		err = errors.Join(err, i.StopJob(ctx, j))
	}
	return errors.Join(err, i.storeExtra(ctx, nil))
}

// wantClosed demands that the allocation gets no packet, also on ports that the policies open, until stop is called.
func (i injection) wantClosed(ctx context.Context, alloc lab.Alloc) (stop func()) {
	closed := []probe{{i.friend, alloc, deniedPort, false}, {i.friend, alloc, friendPort, false}, {i.Hub, alloc, worldPort, false}}
	i.within(ctx, time.Now(), "closing "+alloc.String(), func() error { return checkAll(closed) })
	return i.watch(ctx, closed...)
}

// fillMapWithRanges lets 450 ranges in on 40 ports. Then it adds a deny, and redeploys one of the jobs while another starts.
func (i injection) fillMapWithRanges(ctx context.Context) error {
	ranges := make([]string, 450)
	for n := range ranges {
		ranges[n] = fmt.Sprintf(`"198.18.%d.%d/32"`, n/250, n%250+1)
	}
	wide := fmt.Sprintf(`[{"endpointSelector": %s, "ingress": [{"fromCIDR": [%s], %s}]}]`, role(crowded), strings.Join(ranges, ","), toPorts(firstOfMany, 40))
	extra, standing, redeployed := crowdedPolicies(), i.crowdedJob("wide", crowded), i.crowdedJob("redeployed", crowded)
	return i.withJobs(ctx, extra, []lab.Job{standing, redeployed}, func(allocs []lab.Alloc) error {
		victim := allocs[0]
		if err := i.wantWarning(ctx, wide, standing); err != nil {
			return err
		}
		err := i.suffer(ctx, harm{
			cause: func() error { extra["crowded/wide"] = wide; return i.storeExtra(ctx, maps.Clone(extra)) },
			end:   func() error { delete(extra, "crowded/wide"); return i.storeExtra(ctx, maps.Clone(extra)) },
			// The policies allow it, so the node must not be called enforcing while it is dropped.
			probes: []probe{{i.Hub, victim, worldPort, true}},
			fault:  report.FaultMapFull, mentions: []string{standing.ID, `"crowded/wide"`, "--bpf-policy-map-max"},
			meanwhile: func() error {
				defer i.wantClosed(ctx, victim)()
				extra["crowded/deny"] = strings.Replace(allow(role(crowded), job("friend"), deniedPort), `"ingress"`, `"ingressDeny"`, 1)
				if err := i.storeExtra(ctx, maps.Clone(extra)); err != nil {
					return err
				}
				return i.redeploy(ctx, redeployed)
			},
		})
		i.within(ctx, time.Now(), "the policies of "+victim.String(), func() error {
			return checkAll([]probe{{i.friend, victim, friendPort, true}, {i.friend, victim, deniedPort, false}})
		})
		return err
	})
}

// wantWarning shows a policy to the commands that must foresee the overflow.
func (i injection) wantWarning(ctx context.Context, text string, of lab.Job) error {
	file := filepath.Join(i.Dir, "wide.json")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		return err
	}
	binary, err := i.Binary()
	if err != nil {
		return err
	}
	for _, args := range [][]string{{"diff", file}, {"apply", "--dry-run", file}} {
		out, _, err := exitsWith1(i.Hub.Run(ctx, slices.Concat([]string{"sh", "-c", `"$@" 2>&1`, "sh", binary}, i.command(args...))...))
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(strings.Split(out, "\n"), func(line string) bool {
			return strings.Contains(line, of.ID) && strings.Contains(line, "all its traffic would be dropped")
		}) {
			i.result.breach(harmShows, "%s gives no warning: %.500s", args[0], out)
		}
	}
	return nil
}

// redeploy gives a job new labels. It must start closed, and must not hold up a job that starts just after it.
func (i injection) redeploy(ctx context.Context, j lab.Job) error {
	j.Meta = map[string]string{"role": crowded, "version": "2"}
	began, bystander := time.Now(), i.crowdedJob("bystander", "guest")
	again, err := i.RunJob(ctx, j)
	if err != nil {
		return err
	}
	closed := []probe{{i.friend, again[0], friendPort, false}, {i.friend, again[0], deniedPort, false}}
	defer i.watch(ctx, closed...)()
	redeployed := time.Since(began)
	other, err := i.RunJob(ctx, bystander)
	if err != nil {
		return err
	}
	i.within(ctx, began, "the job after a redeployment", func() error { return checkAll(i.guestProbes(other[0], true)) })
	if took := time.Since(began); took > bound {
		i.result.breach(harmShows, "a redeployment and the next job took %.1f s", took.Seconds())
	}
	i.result.update(func() {
		i.result.harms = append(i.result.harms, fmt.Sprintf("%s: redeployed in %.1f s, the next job had its traffic %.1f s later",
			i.step, redeployed.Seconds(), (time.Since(began)-redeployed).Seconds()))
	})
	return i.StopJob(ctx, bystander)
}

// fillMapWithIdentities leaves 1,700 unused identities in a namespace that a rule lets in on 10 ports.
func (i injection) fillMapWithIdentities(ctx context.Context) error {
	const batch = "batch"
	extra, standing := crowdedPolicies(), i.crowdedJob("popular", crowded)
	extra["crowded/batch"] = fmt.Sprintf(`[{"endpointSelector": %s, "ingress": [{"fromEndpoints": [{"matchLabels": {"netreap:nomad.namespace": %q}}], %s}]}]`,
		role(crowded), batch, toPorts(firstOfMany, 10))
	return i.withJobs(ctx, extra, []lab.Job{standing}, func(allocs []lab.Alloc) error {
		victim := allocs[0]
		var collect func() error
		err := i.suffer(ctx, harm{
			cause:  func() (err error) { collect, err = i.leaveIdentities(ctx, batch, 1700); return err },
			end:    func() error { return collect() },
			probes: []probe{{i.Hub, victim, worldPort, true}},
			fault:  report.FaultMapFull, mentions: []string{standing.ID, `"crowded/batch"`, "are unused"},
			meanwhile: func() error { i.wantClosed(ctx, victim)(); return nil },
		})
		if err != nil {
			return err
		}
		newcomer := lab.Job{ID: "newcomer-" + standing.ID, Namespace: batch, Node: i.target}
		started, err := i.RunJob(ctx, newcomer)
		if err != nil {
			return err
		}
		i.within(ctx, time.Now(), "a new job in that namespace", func() error {
			return checkAll([]probe{{started[0], victim, firstOfMany, true}, {started[0], victim, firstOfMany + 9, true}, {started[0], victim, friendPort, false}})
		})
		return i.StopJob(ctx, newcomer)
	})
}

// leaveIdentities writes what ended runs of a batch job leave. It keeps writing them again,
// or the leader would collect them before every place has been asked. collect deletes them.
func (i injection) leaveIdentities(ctx context.Context, inNamespace string, count int) (collect func() error, err error) {
	const atOnce = 100
	var puts, deletions []store.Op
	for first := 20000; len(puts) < count; first += atOnce {
		var absent []clientv3.Cmp
		var ops []clientv3.Op
		for n := first; n < first+atOnce; n++ {
			key := fmt.Sprint(identities.Prefix, "id/", n)
			absent = append(absent, clientv3.Compare(clientv3.CreateRevision(key), "=", 0))
			ops = append(ops, clientv3.OpPut(key, fmt.Sprintf("netreap:nomad.job_id=report/dispatch-%d;netreap:nomad.namespace=%s;netreap:nomad.task_group_id=main;", n, inNamespace)))
		}
		// An agent may have one of these numbers.
		response, err := i.Etcd.Txn(ctx).If(absent...).Then(ops...).Commit()
		if err != nil {
			return nil, err
		}
		for _, op := range ops {
			if key := string(op.KeyBytes()); response.Succeeded {
				puts, deletions = append(puts, store.Op{Key: key, Value: op.ValueBytes()}), append(deletions, store.Op{Key: key, Delete: true})
			}
		}
	}
	commit := func(ops []store.Op) (err error) {
		for some := range slices.Chunk(ops, atOnce) {
			err = errors.Join(err, plainEtcd{i.Etcd}.commit(ctx, some...))
		}
		return err
	}
	renewing, stop := context.WithCancel(ctx)
	var renewal sync.WaitGroup
	var failed error
	renewal.Go(func() {
		for failed == nil && pause.For(renewing, grace*2/3) {
			failed = commit(puts)
		}
	})
	return func() error {
		stop()
		renewal.Wait()
		return errors.Join(failed, commit(deletions))
	}, nil
}
