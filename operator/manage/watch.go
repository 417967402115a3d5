package manage

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/flow"
	"github.com/netreap/netreap/pkg/flow/impact"
	"github.com/netreap/netreap/pkg/history"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/policy/catalog"
	"github.com/netreap/netreap/pkg/policy/changelog"
	"github.com/netreap/netreap/pkg/policy/rollout"
)

const (
	// lastWords is how long a node may take to store a drop at the very end of a watch.
	lastWords = 2 * time.Second
	// undoTimeout bounds an undo, which an interrupt does not stop.
	undoTimeout = 5 * time.Minute
)

// watchOutcome is what --watch found.
type watchOutcome struct {
	Seconds float64 `json:"seconds"`
	// Broken are the kinds of connection that used to pass, and were dropped.
	Broken []impact.Broken `json:"broken"`
	// Undo is set if the change was taken back because of them.
	Undo *outcome `json:"undo,omitempty"`
	// Others were dropped, and were never seen to pass.
	Others []*flow.Record `json:"otherDrops,omitempty"`
}

// awaited is the end of a wait for the nodes.
type awaited struct {
	enforcement *rollout.Enforcement
	err         error
}

// watchOver waits for the nodes and then for --watch, and undoes the plan at the first drop of what used to pass. It prints as it goes.
func (w *writing) watchOver(cmd *cobra.Command, policies *Policies, p catalog.Plan, f *forecast, began time.Time, result *outcome) error {
	ctx, stop := context.WithCancel(cmd.Context())
	defer stop()
	accepted := w.accepted(f)
	watch := impact.NewWatch(f.before, f.recorded.Cluster, func(r *flow.Record) bool { return accepted[r.ID()] })
	arrivals, waits := w.followRecords(ctx, cmd, f.recorded.Keys), make(chan awaited, 1)
	go func() {
		enforcement, err := w.await(ctx, cmd, w.Connection, policies, &p)
		waits <- awaited{enforcement, err}
	}()
	result.Watch = &watchOutcome{Broken: []impact.Broken{}}
	var over <-chan time.Time
	var failure, blind error
	for watching := true; watching && len(result.Watch.Broken) == 0; {
		select {
		case wait := <-waits:
			result.Enforcement, failure, over, waits = wait.enforcement, wait.err, time.After(w.watch+lastWords), nil
			if wait.enforcement != nil {
				w.say(cmd, summary(wait.enforcement))
			}
			w.say(cmd, fmt.Sprintf("watching for %s\n", w.watch))
		case a, more := <-arrivals:
			if !more {
				return errors.New("the watch was interrupted, and the change stays: `netreap policy undo` takes it back")
			}
			// A watch that starts again delivers every record, so a failure hides a drop only if no update follows it.
			if blind = a.err; blind == nil {
				result.Watch.Broken = append(result.Watch.Broken, watch.Take(a.Update, f.after, began, a.at)...)
			}
		case <-over:
			watching = false
		}
	}
	if stop(); waits != nil {
		<-waits
	}
	result.Watch.Seconds = time.Since(began).Round(time.Millisecond).Seconds()
	result.Watch.Others = slices.SortedFunc(maps.Values(watch.Others), (*flow.Record).Compare)
	if len(result.Watch.Broken) > 0 {
		return w.takeBack(cmd, policies, p, result)
	}
	return errors.Join(failure, w.concludeWatch(cmd, f, began, result.Watch, blind))
}

// concludeWatch fails if a drop may have gone unseen.
func (w *writing) concludeWatch(cmd *cobra.Command, f *forecast, began time.Time, found *watchOutcome, blind error) error {
	var others []string
	for _, r := range found.Others {
		others = append(others, r.String())
	}
	if len(others) > 0 {
		warn(cmd, "dropped, and never seen to pass", overview.Some(others))
	}
	fleet, err := w.agents.Fleet(cmd.Context())
	if err = errors.Join(blind, err); err != nil {
		return fmt.Errorf("the change stays, but a drop may have gone unseen: %w", err)
	}
	now := f.recorded.Coverage(fleet.Reports, fleet.Silent, time.Now())
	deaf := w.uncovered(now)
	for _, gap := range now.Gaps {
		if gap.Cause == flow.NotRecording && gap.To.After(began) {
			deaf = append(deaf, gap.Node)
		}
	}
	warn(cmd, "flows", now.Holes(began)...)
	if slices.Sort(deaf); len(deaf) > 0 {
		return fmt.Errorf("the change stays, but a drop may have gone unseen on %s", cli.Text(overview.Some(slices.Compact(deaf))))
	}
	if len(w.accepted(f)) > 0 {
		w.say(cmd, "but for what --cut names, ")
	}
	w.say(cmd, "nothing that used to pass was dropped\n")
	return nil
}

// takeBack undoes the plan, and waits for the nodes. It returns an error even if the undo succeeds.
func (w *writing) takeBack(cmd *cobra.Command, policies *Policies, p catalog.Plan, result *outcome) error {
	var names []string
	var text strings.Builder
	for _, b := range result.Watch.Broken {
		names = append(names, b.String())
		fmt.Fprintf(&text, "dropped on %s: %s (%s), which used to pass (%d seen): %s\n", cli.Text(b.Node), cli.Text(b.String()), b.ID, b.Count, cli.Text(b.Why.String()))
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(cmd.Context()), undoTimeout)
	defer cancel()
	message := "--watch saw a drop of " + overview.Some(names)
	undo := &writing{Connection: w.Connection, waiting: w.waiting, output: w.output, action: history.Undo, undoes: result.Change, author: w.author}
	undo.message = strings.ToValidUTF8(message[:min(len(message), changelog.MostMessage)], "")
	reverse, err := policies.PlanReverse(ctx, p)
	var undone outcome
	if err == nil {
		undone, err = undo.commit(ctx, cmd, policies, reverse)
	}
	if w.say(cmd, text.String()); err != nil {
		return fmt.Errorf("the change drops %s, and could NOT be undone: %w", cli.Text(overview.Some(names)), err)
	}
	result.Watch.Undo = &undone
	w.say(cmd, "undoing the change\n"+undone.text())
	if undone.Enforcement, err = w.await(cmd.Context(), cmd, w.Connection, policies, &reverse); undone.Enforcement != nil {
		w.say(cmd, summary(undone.Enforcement))
	}
	return errors.Join(fmt.Errorf("the change was undone, since it dropped %s", cli.Text(overview.Some(names))), err)
}
