//go:build faults

package faults

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/test/lab"
)

// converge waits until check passes, and reports a breach if it still failed when the bound was over.
func (c *cluster) converge(ctx context.Context, since time.Time, what string, check func() error) (took time.Duration, ok bool) {
	var late error
	err := lab.Await(ctx, what, func() error {
		asked := time.Now()
		err := check()
		if late == nil && asked.Sub(since) > bound {
			late = err
		}
		return err
	})
	took = time.Since(since)
	switch {
	case err != nil:
		c.result.breach(converges, "%v", err)
	case late != nil:
		c.result.breach(converges, "%s took %.1f s: %v", what, took.Seconds(), late)
	}
	return took, err == nil
}

// policiesConverged compares both the operators' word and real packets with the store.
func (c *cluster) policiesConverged(ctx context.Context, r round) error {
	p := c.policies
	if err := p.change(ctx, func() {}); err != nil {
		return err
	}
	if err := c.reportsAgree(ctx, r.has(wiped) || r.has(nearlyWiped) || r.has(fewWiped)); err != nil {
		return err
	}
	probes := c.standingProbes()
	for _, web := range c.webs {
		probes = append(probes, probe{c.Hub, web, firstMarker + p.marker, true}, probe{c.Hub, web, firstMarker + p.marker - 1, false},
			probe{c.friend, web, burstPort, false}, probe{c.friend, web, unrelatedPort, false}, probe{c.friend, web, firstCrowd, false},
			probe{c.friend, web, firstFiller, true})
		for i, open := range p.open {
			probes = append(probes, probe{c.friend, web, firstToggled + uint16(i), open})
		}
	}
	return checkAll(probes)
}

func (c *cluster) report(ctx context.Context, node *lab.Node) (r report.Node, err error) {
	entries, err := plainEtcd{c.Etcd}.list(ctx, clusterKeys.Reports()+node.Name)
	if err != nil || len(entries) == 0 {
		return r, errors.Join(err, fmt.Errorf("%s has no report", node))
	}
	err = json.Unmarshal(entries[0].Value, &r)
	return r, err
}

// reportsAgree wants a leader, and every node to report what is stored. With confirm it
// releases held removals: a policy that was deleted just before a wipe is held with the rest.
func (c *cluster) reportsAgree(ctx context.Context, confirm bool) error {
	stored, err := c.policies.store.list(ctx, prefix)
	if err != nil {
		return err
	}
	var digest report.Digest
	for _, entry := range stored {
		digest.Toggle(entry.Key, entry.Revision)
	}
	for _, node := range c.Nodes {
		r, err := c.report(ctx, node)
		if _, errPid := node.OperatorPid(); err != nil || errPid != nil {
			return errors.Join(err, errPid)
		}
		for _, hold := range r.Holds {
			if confirm && hold.Kind == "policies" {
				err = plainEtcd{c.Etcd}.commit(ctx, store.Op{Key: clusterKeys.Confirmations() + hold.ID})
			}
			err = errors.Join(err, fmt.Errorf("%s holds %s, such as %q", node, hold, hold.Sample))
		}
		if err != nil {
			return err
		}
		if r.Sources[report.SourcePrefix].Digest != digest.String() || r.Policies != len(stored) || r.ProblemCount > 0 || r.Error != "" {
			return fmt.Errorf("%s reports %+v, and the store has %d policies with digest %s", node, r, len(stored), digest)
		}
	}
	leader, err := plainEtcd{c.Etcd}.list(ctx, clusterKeys.LeaderReport())
	if err == nil && len(leader) == 0 {
		return errors.New("there is no leader")
	}
	return err
}

// jobsConverged wants the new guest to have its identity, and the one before it to be gone.
func (c *cluster) jobsConverged(ctx context.Context, last, current *guest) error {
	if _, err := labelledEndpoint(ctx, current.alloc); err != nil {
		return err
	}
	if last.alloc.Node != nil {
		if _, err := last.alloc.Endpoint(ctx); !errors.Is(err, lab.ErrNoEndpoint) {
			return errors.Join(err, fmt.Errorf("the endpoint of %s is not gone", last.alloc))
		}
	}
	return checkAll(c.guestProbes(current.alloc, true))
}
