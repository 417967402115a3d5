package instances

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cilium/hive/cell"
	consul "github.com/hashicorp/consul/api"

	"github.com/netreap/netreap/cells/internal/loop"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/service"
	"github.com/netreap/netreap/pkg/service/local"
	"github.com/netreap/netreap/pkg/workload"
)

// consulInterval is how often the node's Consul agent is asked. It answers from memory, for all allocations at once.
const consulInterval = 250 * time.Millisecond

// checked lists the allocations whose health depends on the checks of one provider.
func checked(all []nomad.Allocation, inConsul bool) []nomad.Allocation {
	return slices.DeleteFunc(slices.Clone(all), func(a nomad.Allocation) bool {
		return !local.MayServe(a) || !a.CanChange() || a.ClientStatus == "pending" ||
			!slices.ContainsFunc(a.Services(), func(s workload.Service) bool { return len(s.Checks) > 0 && s.InConsul() == inConsul })
	})
}

// setChecks wakes the publisher only if something has changed.
func (n *Instances) setChecks(edit func(map[local.Checker]local.Results)) {
	n.checksMu.Lock()
	defer n.checksMu.Unlock()
	before, _, _ := n.checks.Get()
	next := map[local.Checker]local.Results{}
	maps.Copy(next, before)
	if edit(next); !maps.EqualFunc(before, next, slices.Equal) {
		n.checks.Set(next)
	}
}

func sorted(results local.Results) local.Results {
	slices.SortFunc(results, func(a, b local.Result) int {
		return slices.Compare([]string{a.Service, a.Check, a.Task, a.ConsulID, string(a.Health)}, []string{b.Service, b.Check, b.Task, b.ConsulID, string(b.Health)})
	})
	return results
}

// followNomadChecks keeps one reader for each allocation with checks. A reader starts anew when its allocation changes.
func (n *Instances) followNomadChecks(ctx context.Context, health cell.Health) error {
	type reader struct {
		index uint64
		stop  context.CancelFunc
	}
	var running sync.WaitGroup
	defer running.Wait()
	readers, reads := map[string]reader{}, outage{log: n.in.Log, health: health}
	health.OK("Following")
	for {
		all, changed, err := n.allocations.Await(ctx)
		if err != nil {
			return nil
		}
		wanted := map[string]bool{}
		for _, a := range checked(all, false) {
			old, reading := readers[a.ID]
			if wanted[a.ID] = true; reading && old.index == a.ModifyIndex {
				continue
			} else if reading {
				old.stop()
			}
			readCtx, stop := context.WithCancel(ctx)
			readers[a.ID] = reader{a.ModifyIndex, stop}
			running.Go(func() { n.readChecks(readCtx, a, reads.reader()) })
		}
		for id, r := range readers {
			if !wanted[id] {
				r.stop()
				delete(readers, id)
			}
		}
		n.setChecks(func(all map[local.Checker]local.Results) {
			maps.DeleteFunc(all, func(c local.Checker, _ local.Results) bool { return !c.Consul && !wanted[c.Allocation] })
		})
		select {
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}
}

func (n *Instances) readChecks(ctx context.Context, a nomad.Allocation, note func(error)) {
	defer note(nil)
	var pace local.Pace
	var backoff loop.Backoff
	for wait := time.Duration(0); pause.For(ctx, wait); {
		asked := time.Now()
		found, err := n.in.Nomad.Checks(ctx, a)
		if ctx.Err() != nil {
			return
		}
		if note(err); err != nil {
			wait = backoff.Next()
			continue
		}
		backoff.Reset()
		n.setChecks(func(all map[local.Checker]local.Results) {
			all[local.Checker{Allocation: a.ID}] = sorted(local.FromNomad(found))
		})
		wait = pace.Next(asked, a, found)
	}
}

// followConsulChecks asks the Consul agent at CONSUL_HTTP_ADDR, while some allocation has checks there.
func (n *Instances) followConsulChecks(ctx context.Context, health cell.Health) error {
	health.OK("Following")
	note := (&outage{log: n.in.Log, health: health}).reader()
	client := sync.OnceValues(func() (*consul.Client, error) { return consul.NewClient(consul.DefaultConfig()) })
	for {
		all, changed, err := n.allocations.Await(ctx)
		if err != nil {
			return nil
		}
		allocations := checked(all, true)
		for waiting := true; waiting; {
			var found map[local.Checker]local.Results
			var next <-chan time.Time
			if len(allocations) > 0 {
				found, err = readConsul(ctx, client, allocations)
				next = time.After(consulInterval)
			}
			if note(err); err == nil {
				n.setChecks(func(all map[local.Checker]local.Results) {
					maps.DeleteFunc(all, func(c local.Checker, _ local.Results) bool { return c.Consul })
					maps.Copy(all, found)
				})
			}
			select {
			case <-next:
			case <-changed:
				waiting = false
			case <-ctx.Done():
				return nil
			}
		}
	}
}

func readConsul(ctx context.Context, connect func() (*consul.Client, error), allocations []nomad.Allocation) (map[local.Checker]local.Results, error) {
	client, err := connect()
	if err != nil {
		return nil, errors.New("the CONSUL_* settings are wrong: check the address and the files that they name")
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	checks, err := client.Agent().ChecksWithFilterOpts("", new(consul.QueryOptions).WithContext(ctx))
	if err != nil {
		return nil, fmt.Errorf("asking the Consul agent at CONSUL_HTTP_ADDR: %w", err)
	}
	found := map[local.Checker]local.Results{}
	for _, a := range allocations {
		var results local.Results
		for _, check := range checks {
			if strings.HasPrefix(check.ServiceID, "_nomad-task-"+a.ID) {
				result := local.Result{Service: check.ServiceName, Check: check.Name, ConsulID: check.ServiceID, Health: service.Failing}
				if check.Status == consul.HealthPassing {
					result.Health = service.Healthy
				}
				results = append(results, result)
			}
		}
		found[local.Checker{Allocation: a.ID, Consul: true}] = sorted(results)
	}
	return found, nil
}
