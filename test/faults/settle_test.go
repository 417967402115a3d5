//go:build faults

package faults

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/netreap/netreap/pkg/agent"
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
	if err := c.reportsAgree(ctx, r.has(wiped)); err != nil {
		return err
	}
	probes := c.standingProbes()
	for _, web := range c.webs {
		probes = append(probes, probe{c.Hub, web, firstMarker + p.marker, true}, probe{c.Hub, web, firstMarker + p.marker - 1, false},
			probe{c.friend, web, burstPort, false}, probe{c.friend, web, firstFiller, true})
		for i, open := range p.open {
			probes = append(probes, probe{c.friend, web, firstToggled + uint16(i), open})
		}
	}
	return checkAll(probes)
}

func (c *cluster) report(ctx context.Context, node *lab.Node) (r report.Node, err error) {
	entries, err := plainEtcd{c.Etcd}.list(ctx, names.Reports()+node.Name)
	if err != nil || len(entries) == 0 {
		return r, errors.Join(err, fmt.Errorf("%s has no report", node))
	}
	return r, json.Unmarshal(entries[0].Value, &r)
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
				err = plainEtcd{c.Etcd}.commit(ctx, store.Op{Key: names.Confirmations() + hold.ID})
			}
			err = errors.Join(err, fmt.Errorf("%s holds %+v", node, hold))
		}
		if err != nil {
			return err
		}
		if r.Sources[report.SourcePrefix].Digest != digest.String() || r.Policies != len(stored) || r.ProblemCount > 0 || r.Error != "" {
			return fmt.Errorf("%s reports %+v, and the store has %d policies with digest %s", node, r, len(stored), digest)
		}
	}
	leader, err := plainEtcd{c.Etcd}.list(ctx, names.LeaderReport())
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
		if _, err := findEndpoint(ctx, last.alloc); !errors.Is(err, errNoEndpoint) {
			return errors.Join(err, fmt.Errorf("the endpoint of %s is not gone", last.alloc))
		}
	}
	return checkAll(c.guestProbes(current.alloc, true))
}

// endpoint is what must not change while an allocation runs.
type endpoint struct {
	id       uint16
	identity uint32
}

var errNoEndpoint = errors.New("it has no endpoint")

func findEndpoint(ctx context.Context, alloc lab.Alloc) (agent.Endpoint, error) {
	all, err := agent.NewClient(alloc.Node.AgentSocket()).Endpoints(ctx)
	if err != nil {
		return agent.Endpoint{}, err
	}
	at := slices.IndexFunc(all, func(e agent.Endpoint) bool { return e.ContainerID == alloc.ID })
	if at < 0 {
		return agent.Endpoint{}, fmt.Errorf("%s: %w", alloc, errNoEndpoint)
	}
	return all[at], nil
}

func labelledEndpoint(ctx context.Context, alloc lab.Alloc) (endpoint, error) {
	e, err := findEndpoint(ctx, alloc)
	if err == nil && (!slices.Contains(e.Labels, "netreap:nomad.job_id="+alloc.Job) || e.State != "ready") {
		err = fmt.Errorf("%s is %s with the labels %q", alloc, e.State, e.Labels)
	}
	return endpoint{e.ID, e.Identity}, err
}

// audit looks for what should still be there.
func (c *cluster) audit(ctx context.Context) {
	c.auditLogs()
	var keys []string
	for _, node := range c.Nodes {
		if !node.Agent.Running() {
			c.result.breach(agentLives, "it has exited on %s", node)
			return
		}
		keys = append(keys, "cilium/state/nodes/v1/"+string(names)+"/"+node.Name, names.Nodes()+node.Name)
	}
	for _, alloc := range append([]lab.Alloc{c.db, c.friend, c.stranger}, c.webs...) {
		born := c.born[alloc.ID]
		keys = append(keys, identityKey(born))
		if now, err := findEndpoint(ctx, alloc); errors.Is(err, errNoEndpoint) || (err == nil && born != endpoint{now.ID, now.Identity}) {
			c.result.breach(aliveStays, "the endpoint of %s was %+v, and is %+v", alloc, born, now)
		}
	}
	for _, key := range keys {
		if response, err := c.Etcd.Get(ctx, key); err != nil || response.Count == 0 {
			c.result.breach(aliveStays, "etcd has no %s (error: %v)", key, err)
		}
	}
}

func identityKey(e endpoint) string { return fmt.Sprint("cilium/state/identities/v1/id/", e.identity) }

// auditLogs finds removals that were made good in time for audit to miss them: an agent puts back its own keys.
func (c *cluster) auditLogs() {
	alive := []string{"key=" + prefix + standing, "kind=nodes"}
	for id, e := range c.born {
		alive = append(alive, "name="+id, "name="+identityKey(e))
	}
	for _, node := range c.Nodes {
		log := node.OperatorLog()
		for line := range strings.Lines(strings.ReplaceAll(log[min(c.logRead[node], len(log)):], `"`, "")) {
			if strings.Contains(line, "msg=Remov") && slices.ContainsFunc(alive, func(name string) bool { return strings.Contains(line, name) }) {
				c.result.breach(aliveStays, "%s: %s", node, strings.TrimSpace(line))
			}
		}
		c.logRead[node] = strings.LastIndexByte(log, '\n') + 1
	}
}
