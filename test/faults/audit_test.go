//go:build faults

package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/test/lab"
)

// endpoint is what must not change while an allocation runs.
type endpoint struct {
	id       uint16
	identity uint32
}

func labelledEndpoint(ctx context.Context, alloc lab.Alloc) (endpoint, error) {
	e, err := alloc.Endpoint(ctx)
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
		keys = append(keys, clusterKeys.NodeEntries()+node.Name, clusterKeys.Nodes()+node.Name)
	}
	for _, alloc := range append([]lab.Alloc{c.db, c.friend, c.stranger}, c.webs...) {
		born := c.born[alloc.ID]
		keys = append(keys, identityKey(born))
		var now agent.Endpoint
		// The agent may refuse a request or two, by its limit on lists.
		err := lab.Await(ctx, "an answer from the agent", func() (err error) {
			if now, err = alloc.Endpoint(ctx); errors.Is(err, lab.ErrNoEndpoint) {
				return nil
			}
			return err
		})
		if born != (endpoint{now.ID, now.Identity}) {
			c.result.breach(aliveStays, "the endpoint of %s was %+v, and is %+v (error: %v)", alloc, born, now, err)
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
	alive := []string{"key=" + prefix + standing}
	for _, node := range c.Nodes {
		alive = append(alive, "name="+node.Name)
	}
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
