package manage

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/policy/catalog"
	"github.com/netreap/netreap/pkg/policy/change"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

// waiting is the flags of --wait.
type waiting struct {
	wait, ignoreSilent bool
	timeout            time.Duration
}

func waitingFlags(cmd *cobra.Command) *waiting {
	w, flags := &waiting{}, cmd.Flags()
	flags.BoolVar(&w.wait, "wait", false, "return only when every node enforces the policies")
	flags.DurationVar(&w.timeout, "timeout", time.Minute, "how long to --wait")
	flags.BoolVar(&w.ignoreSilent, "ignore-silent", false, "leave out the nodes whose operator is not reporting")
	return w
}

// await judges the nodes, until they all enforce the stored policies or cannot.
// With a plan, only its policies' problems count. It may return the last judgement with an error.
func (w *waiting) await(cmd *cobra.Command, agents *Agents, policies *Policies, p *catalog.Plan) (*enforcement, error) {
	ctx, deadline := cmd.Context(), time.Now().Add(w.timeout)
	entries, revision, err := policies.Store.List(ctx, policies.Prefix)
	if err != nil {
		return nil, err
	}
	stored := change.ByName(policies.Prefix, entries)
	names, err := verify(p, stored)
	if err != nil {
		return nil, err
	}
	goal := newGoal(report.SourcePrefix, policies.Store.Kind(), policies.Prefix, stored, revision)
	goal.concern(policies.Prefix, names)
	goal.unmirrored = policies.IsVariables()

	bar := newProgressBar(cmd)
	defer bar.clear()
	var last *enforcement
	for gap := 20 * time.Millisecond; ; gap = min(gap*5/4, time.Second) {
		if goal.unmirrored {
			goal, err = mirrorGoal(ctx, agents, policies.Namespace, stored, names)
		}
		var fleet overview.Fleet
		if err == nil {
			fleet, err = agents.Fleet(ctx)
		}
		if err == nil {
			last = goal.judge(fleet, w.ignoreSilent)
			bar.show(last)
		}
		if !w.wait || err == nil && last.settled() || time.Now().After(deadline) {
			return last, err
		}
		if !pause.For(ctx, min(gap, time.Until(deadline))) {
			return last, ctx.Err()
		}
		err = nil
	}
}

// verify returns the plan's policies, or nil for no plan, and fails if a change has been replaced already.
func verify(p *catalog.Plan, stored map[string]store.Entry) ([]string, error) {
	if p == nil {
		return nil, nil
	}
	names := append([]string{}, p.Unchanged...)
	for _, c := range p.Edits {
		if now, exists := stored[c.Name]; exists == (c.Verb == catalog.Deleted) || string(now.Value) != string(c.Value) {
			return nil, fmt.Errorf("%q was written, but has since been %w: see `netreap policy history`", c.Name, store.ErrConflict)
		}
		names = append(names, c.Name)
	}
	return names, nil
}

// mirrorGoal is the mirror as it is now. It is unmirrored while the mirror lacks a variable's last write.
func mirrorGoal(ctx context.Context, agents *Agents, namespace string, stored map[string]store.Entry, names []string) (goal, error) {
	folder := agents.Cluster.Mirror()
	entries, revision, err := agents.List(ctx, folder)
	mirror := change.ByName(folder, entries)
	marker := strings.TrimPrefix(agents.Cluster.MirrorComplete(), folder)
	_, complete := mirror[marker]
	delete(mirror, marker)
	g := newGoal(report.SourceVariables, agents.Kind(), folder, mirror, revision)
	g.concern(folder+namespace+"/", names)
	g.unmirrored = !complete
	for name, variable := range stored {
		var mirrored report.Variable
		if json.Unmarshal(mirror[namespace+"/"+name].Value, &mirrored) != nil || mirrored.ModifyIndex < variable.Revision {
			g.unmirrored = true
		}
	}
	for _, name := range names {
		if stored[name].Revision == 0 && mirror[namespace+"/"+name].Revision != 0 {
			g.unmirrored = true
		}
	}
	return g, err
}
