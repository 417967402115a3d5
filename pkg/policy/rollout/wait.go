// Package rollout says which nodes enforce the stored policies, and waits until all do.
package rollout

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/ledger"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/policy/catalog"
	"github.com/netreap/netreap/pkg/policy/change"
	"github.com/netreap/netreap/pkg/store"
)

// Check is a question to a cluster's nodes.
type Check struct {
	// KV is the agents' kvstore, which has the reports.
	KV       store.Store
	Cluster  keys.Cluster
	Policies *catalog.Policies
	// Plan, which has been committed, narrows the question to its policies.
	Plan *catalog.Plan
	// IgnoreSilent leaves out the nodes whose operator is not reporting.
	IgnoreSilent bool
}

// longestGap is the pause between two judgements, once a wait has lasted a few seconds.
const longestGap = time.Second

// errReplaced ends a wait at once.
var errReplaced = fmt.Errorf("was written, but has since been %w, or lost in a restore: see `netreap policy history`", store.ErrConflict)

// Await judges the nodes until they all enforce the policies or cannot, or
// until timeout, and shows each judgement. It may return the last with an error.
func (c Check) Await(ctx context.Context, timeout time.Duration, show func(*Enforcement)) (*Enforcement, error) {
	deadline := time.Now().Add(timeout)
	var watch sync.WaitGroup
	defer watch.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	source, err := c.follower(ctx)
	if err != nil {
		return nil, err
	}
	watch.Go(func() { source.run(ctx) })
	var last *Enforcement
	for gap := 20 * time.Millisecond; ; gap = min(gap*5/4, longestGap) {
		g, err := source.current()
		var fleet overview.Fleet
		if err == nil {
			fleet, err = overview.Stores{KV: c.KV, Cluster: c.Cluster}.Fleet(ctx)
		}
		if err == nil {
			last = g.judge(fleet, c.IgnoreSilent)
			show(last)
		}
		over := err == nil && last.settled() || errors.Is(err, errReplaced) || errors.Is(err, store.ErrDenied) || !time.Now().Before(deadline)
		if err == nil && (over || gap == longestGap) {
			if full := store.CheckRoom(ctx, c.KV); full != nil {
				return nil, fmt.Errorf("no node can report what it enforces: %w", full)
			}
		}
		if over {
			if err == nil && c.Policies.IsVariables() {
				err = c.addUnmirroredChanges(ctx, last)
			}
			return last, err
		}
		if !pause.For(ctx, min(gap, time.Until(deadline))) {
			return last, ctx.Err()
		}
	}
}

// follower follows the source that nodes read, which for Nomad Variables is the mirror.
func (c Check) follower(ctx context.Context) (*follower, error) {
	prefix := c.Policies.Prefix
	if watched, ok := c.Policies.Store.(store.Store); ok {
		written := func(entries []store.Entry) (bool, error) { return true, c.verify(entries) }
		return newFollower(watched, ledger.PrefixSource(prefix), keysOf(c.Plan, prefix), written), nil
	}

	wanted, err := c.listVariables(ctx)
	if err != nil {
		return nil, err
	}
	// The admin namespace has no bearing on a source's state.
	source, folder := ledger.VariablesSource(c.Cluster, ""), c.Cluster.Mirror()+c.Policies.Namespace+"/"
	mirrored := func(entries []store.Entry) (bool, error) { return wanted.areIn(ctx, change.ByName(folder, entries)) }
	return newFollower(c.KV, source, keysOf(c.Plan, folder), mirrored), nil
}

// listVariables reads the policies from Nomad, and fails if they no longer have the plan's edits.
func (c Check) listVariables(ctx context.Context) (variables, error) {
	entries, _, err := c.Policies.Store.List(ctx, c.Policies.Prefix)
	if err != nil {
		return variables{}, err
	}
	return variables{c.Policies, c.Plan, change.ByName(c.Policies.Prefix, entries)}, c.verify(entries)
}

// verify fails if one of the plan's edits is no longer stored.
func (c Check) verify(entries []store.Entry) error {
	if c.Plan == nil {
		return nil
	}
	stored := change.ByName(c.Policies.Prefix, entries)
	for _, e := range c.Plan.Edits {
		if now, exists := stored[e.Name]; exists == (e.Verb == catalog.Deleted) || !bytes.Equal(now.Value, e.Value) {
			return fmt.Errorf("%q %w", e.Name, errReplaced)
		}
	}
	return nil
}

// addUnmirroredChanges adds the unfinished changes in Nomad, which the mirror does not show.
func (c Check) addUnmirroredChanges(ctx context.Context, e *Enforcement) error {
	unfinished, err := c.Policies.Unfinished(ctx)
	for _, u := range unfinished {
		if c.Plan == nil || slices.ContainsFunc(c.Plan.Names(), u.Holds) {
			e.Unfinished = append(e.Unfinished, u)
		}
	}
	return err
}
