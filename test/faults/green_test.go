//go:build faults

package faults

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/policy/rollout"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/test/lab"
)

// watchStatus holds `netreap policy status` to the packets, again and again until stop is called.
func (c *cluster) watchStatus(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var all sync.WaitGroup
	all.Go(func() {
		for pause.For(ctx, 2*probeInterval) {
			c.checkStatus(ctx, &all)
		}
	})
	return func() {
		cancel()
		all.Wait()
		if c.result.greens.Load() == 0 {
			c.result.breach(greenIsTrue, "nothing was judged: `policy status` never called a node enforcing")
		}
	}
}

// checkStatus asks once, and probes each node that is called enforcing. While policies change, only --wait ever
// calls one so. It then vouches for the policies as they were at some moment since the command began.
func (c *cluster) checkStatus(ctx context.Context, probing *sync.WaitGroup) {
	harmed := map[*lab.Node][]probe{}
	for node, exposed := range c.exposed {
		harmed[node] = exposed.Load().harmProbes()
	}
	before, err := c.policies.store.list(ctx, prefix)
	if err != nil {
		return
	}
	// The command fails whenever a node or a store does, and then calls nothing, or not all, enforcing.
	out, _ := c.Hub.Netreap(ctx, c.command("status", "--wait", "--timeout=2s", "-o", "json")...)
	var status rollout.Enforcement
	if json.Unmarshal([]byte(out), &status) != nil {
		return
	}
	answered := time.Now()
	for _, node := range c.Nodes {
		if slices.ContainsFunc(status.Nodes, func(n rollout.Node) bool { return n.Name == node.Name && n.State == rollout.Enforcing }) {
			probing.Go(func() { c.checkGreen(ctx, node, answered, before, harmed[node]) })
		}
	}
}

// checkGreen probes a node that was called enforcing. It sends nothing from another node, whose fault would be blamed on this one.
func (c *cluster) checkGreen(ctx context.Context, node *lab.Node, answered time.Time, before []store.Entry, harmed []probe) {
	exposed := c.exposed[node].Load()
	claims := slices.DeleteFunc(c.claims(before, harmed), func(cl claim) bool { return cl.to.Node != node || !cl.local() })
	wrong := make([]error, len(claims))
	var probes sync.WaitGroup
	for n, cl := range claims {
		probes.Go(func() { wrong[n] = cl.expectation().Check() })
	}
	probes.Wait()
	after, err := c.policies.store.list(ctx, prefix)
	if err != nil {
		return
	}
	exposed = cmp.Or(exposed, c.exposed[node].Load())
	c.result.greens.Add(1)
	for n, cl := range claims {
		if cl.holds(after) && (!slices.Contains(harmed, cl.probe) || slices.Contains(exposed.harmProbes(), cl.probe)) {
			c.result.greenProbes.Add(1)
			err = errors.Join(err, wrong[n])
		}
	}
	switch {
	case exposed == nil && err != nil:
		c.result.breach(greenIsTrue, "%s was called enforcing, and then %v", node, err)
	case exposed == nil:
	case err == nil:
		if since := exposed.wrongSince.Load(); since != nil && since.Before(answered) {
			exposed.wrongSince.CompareAndSwap(since, nil)
		}
	default:
		exposed.wrongSince.CompareAndSwap(nil, &answered)
		lie := answered.Sub(*cmp.Or(exposed.wrongSince.Load(), &answered))
		c.result.update(func() { c.result.longestLie[exposed.allowance] = max(c.result.longestLie[exposed.allowance], lie) })
		if lie > exposed.allowance {
			c.result.breach(greenIsTrue, "%s was called enforcing after %.1f s of wrong verdicts, and then %v", node, lie.Seconds(), err)
		}
	}
}

// claim is a verdict that follows from the stored policies.
type claim struct {
	probe
	// while is the version of a policy that it rests on, if it can change.
	while *store.Entry
}

func (cl claim) holds(stored []store.Entry) bool {
	return cl.while == nil || slices.ContainsFunc(stored, func(e store.Entry) bool { return e.Key == cl.while.Key && e.Revision == cl.while.Revision })
}

// lastPort finds the marker's port in web's policy.
var lastPort = regexp.MustCompile(`(?s).*"port": "(\d+)"`)

// claims are the verdicts that the stored policies give, and all later ones too unless claim.while has changed.
func (c *cluster) claims(stored []store.Entry, harmed []probe) (claims []claim) {
	for _, p := range slices.Concat(c.standingProbes(), harmed) {
		claims = append(claims, claim{probe: p})
	}
	for _, entry := range stored {
		for _, web := range c.webs {
			if entry.Key == prefix+standing+"web" {
				marker, _ := strconv.ParseUint(string(lastPort.FindSubmatch(entry.Value)[1]), 10, 16) // The suite wrote it.
				// A marker's port is never opened again.
				claims = append(claims, claim{probe{c.Hub, web, uint16(marker), true}, &entry}, claim{probe{c.Hub, web, uint16(marker) - 1, false}, nil})
			}
			for n := range uint16(toggled) {
				if entry.Key == fmt.Sprint(prefix, "toggled-", n) {
					claims = append(claims, claim{probe{c.friend, web, firstToggled + n, true}, &entry})
				}
			}
		}
	}
	return claims
}
