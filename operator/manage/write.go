package manage

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"runtime"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/history"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/policy/catalog"
	"github.com/netreap/netreap/pkg/policy/change"
	"github.com/netreap/netreap/pkg/policy/changelog"
	"github.com/netreap/netreap/pkg/policy/rollout"
	"github.com/netreap/netreap/pkg/store"
)

// logTimeout bounds the write of a change's entry, which an interrupt does not stop.
const logTimeout = 15 * time.Second

// writing is what the commands that change policies share: their flags, and all that follows the plan.
type writing struct {
	*Connection
	*waiting
	caution
	output *cli.Output
	action history.Action
	// author, message and undoes are for the log.
	author, message string
	undoes          uint64
	// unprinted is the error of a failed print. It is returned at the end, so that it stops nothing.
	unprinted error
	dryRun    bool
	showDiff  bool
	surveyed  *Survey
}

func writingFlags(cmd *cobra.Command, action history.Action) *writing {
	w := &writing{Connection: connectionFlags(cmd), waiting: waitingFlags(cmd), output: cli.OutputFlag(cmd), action: action}
	cmd.Flags().BoolVar(&w.dryRun, "dry-run", false, "say what would change, and write nothing")
	cmd.Flags().StringVarP(&w.message, "message", "m", "", "a note on the change, for 'netreap policy log'")
	w.addFlags(cmd)
	return w
}

// survey returns the one Survey that all checks before the write share, so that they read the cluster once.
func (w *writing) survey() *Survey {
	if w.surveyed == nil {
		w.surveyed = &Survey{Connection: w.Connection, policyKey: w.policyKey}
	}
	return w.surveyed
}

// edit is one edit of a plan, as it is printed.
type edit struct {
	Name string       `json:"name"`
	Verb catalog.Verb `json:"change"`
	Diff string       `json:"diff,omitempty"`
}

// outcome is what a writing command prints.
type outcome struct {
	Changes   []edit `json:"changes"`
	Unchanged int    `json:"unchanged"`
	// Pending counts the changes that a failure left unwritten.
	Pending int  `json:"pending,omitempty"`
	DryRun  bool `json:"dryRun,omitempty"`
	// Unfinished are the changes of other runs that still hold something back.
	Unfinished  []change.Unfinished  `json:"unfinished,omitempty"`
	Enforcement *rollout.Enforcement `json:"enforcement,omitempty"`
	// Change is this change's number in the log.
	Change uint64 `json:"change,omitempty"`
	// Connections is what --safe or --watch foresaw. Refused says that one of them kept the change from being written.
	Connections *forecast     `json:"connections,omitempty"`
	Refused     bool          `json:"refused,omitempty"`
	Watch       *watchOutcome `json:"watch,omitempty"`
}

// carryOut writes the plan, prints what was written, and waits and watches if asked to.
func (w *writing) carryOut(cmd *cobra.Command, policies *Policies, p catalog.Plan) error {
	if err := w.check(cmd); err != nil {
		return err
	}
	if len(w.message) > changelog.MostMessage {
		return cli.Usagef("--message has %d bytes, and may have %d", len(w.message), changelog.MostMessage)
	}
	ctx, survey := cmd.Context(), w.survey()
	w.warnOfLockout(cmd, policies, p)
	survey.warnOfFullMaps(cmd, policies, p)
	if w.wait = w.wait || w.watch > 0; w.wait && !w.dryRun {
		if _, err := w.Agents(ctx); err != nil && !w.asksLeader(policies) {
			return fmt.Errorf("--wait reads the nodes' reports in the agents' kvstore: %w", err)
		}
	}
	foreseen, failure := w.foresee(cmd, survey, policies, p)
	w.say(cmd, strings.TrimPrefix(foreseen.String(), "\n"))
	result, began := outcome{Changes: []edit{}, Unchanged: len(p.Unchanged), Refused: true}, time.Now()
	if failure == nil {
		result, failure = w.commit(ctx, cmd, policies, p)
		w.say(cmd, result.text())
	}
	result.Connections = foreseen
	switch written := failure == nil && !w.dryRun; {
	case written && w.watch > 0 && foreseen != nil:
		failure = w.watchOver(cmd, policies, p, foreseen, began, &result)
	case written && w.wait:
		if result.Enforcement, failure = w.await(ctx, cmd, w.Connection, policies, &p); result.Enforcement != nil {
			w.say(cmd, summary(result.Enforcement))
		}
	}
	if w.output.JSON() {
		w.unprinted = cli.PrintJSON(cmd.OutOrStdout(), result)
	}
	if failure == nil && !w.dryRun {
		if err := policies.ExpireHistories(ctx, p, time.Now()); err != nil {
			warn(cmd, keys.Histories, "old histories were not cleared out: "+err.Error())
		}
	}
	if failure = errors.Join(failure, w.unprinted); failure == nil && result.Enforcement != nil && !result.Enforcement.Complete {
		return cli.ErrReported
	}
	return failure
}

// say prints text, unless the output is JSON. A failure to print must not keep a change from being watched.
func (w *writing) say(cmd *cobra.Command, text string) {
	if !w.output.JSON() && w.unprinted == nil && text != "" {
		_, w.unprinted = fmt.Fprint(cmd.OutOrStdout(), text)
	}
}

// commit writes the plan and its entry in the log, unless this is a dry run.
func (w *writing) commit(ctx context.Context, cmd *cobra.Command, policies *Policies, p catalog.Plan) (outcome, error) {
	if w.dryRun {
		return w.outcomeOf(p)
	}
	if w.author == "" {
		w.author = author(ctx, policies.Store)
	}
	entry := changelog.Entry{Time: time.Now().UTC(), Action: w.action, Author: w.author, Message: w.message, Undoes: w.undoes, Place: policies.Place()}
	receipt, failure := policies.Commit(ctx, p, w.action, w.author)
	if failure == nil {
		warnOf(cmd, policies, receipt)
	}
	result, err := w.outcomeOf(p)
	result.Unfinished = receipt.Unfinished
	if entry.Policies, entry.Unfinished = p.Touched(), failure != nil; len(entry.Policies) > 0 && !receipt.NoHistory {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), logTimeout)
		defer cancel()
		if entry, err := policies.Log().Append(ctx, entry); err == nil {
			result.Change = entry.Number
		} else {
			warn(cmd, keys.Changes, "the change is not in the log, so `netreap policy undo` does not know it: "+err.Error())
		}
	}
	return result, errors.Join(failure, err)
}

func warnOf(cmd *cobra.Command, policies *Policies, receipt catalog.Receipt) {
	if receipt.NoHistory {
		cmd.PrintErrf("warning: no history was kept, since the credentials may not write %s; nodes may hold a large removal until `netreap confirm`\n", keys.Histories)
	}
	if receipt.JournalDenied != nil {
		cmd.PrintErrf("warning: nodes may have taken this change in several steps, since the credentials may not use the journal: %s\n", cli.Text(receipt.JournalDenied.Error()))
	}
	warnUnfinished(cmd, policies, receipt.Unfinished)
}

func warnUnfinished(cmd *cobra.Command, policies *Policies, unfinished []change.Unfinished) {
	for _, u := range unfinished {
		warn(cmd, policies.String(), u.String())
	}
}

func (w *writing) outcomeOf(p catalog.Plan) (result outcome, err error) {
	// The goroutines below write into the items of Changes, so it must never grow past its capacity.
	result = outcome{Changes: make([]edit, 0, len(p.Edits)), Unchanged: len(p.Unchanged), DryRun: w.dryRun}
	var diffs errgroup.Group
	diffs.SetLimit(runtime.GOMAXPROCS(0))
	for _, c := range p.Edits {
		if !c.Written && !w.dryRun {
			result.Pending++
			continue
		}
		at := len(result.Changes)
		if result.Changes = append(result.Changes, edit{Name: c.Name, Verb: c.Verb}); w.showDiff {
			shown := &result.Changes[at]
			diffs.Go(func() (err error) { shown.Diff, err = c.Diff(); return err })
		}
	}
	return result, diffs.Wait()
}

func (o outcome) text() string {
	var text strings.Builder
	count, note := map[catalog.Verb]int{}, ""
	if o.DryRun {
		note = " (dry run)"
	}
	for _, c := range o.Changes {
		count[c.Verb]++
		fmt.Fprintf(&text, "%s %s%s\n%s", c.Verb, cli.Text(c.Name), note, c.Diff)
	}
	if o.Pending > 0 {
		note = fmt.Sprintf(", %d not known to be written", o.Pending)
	}
	fmt.Fprintf(&text, "%d created, %d updated, %d deleted, %d unchanged%s\n", count[catalog.Created], count[catalog.Updated], count[catalog.Deleted], o.Unchanged, note)
	return text.String()
}

// author is a note for people: the name of the store's credentials, if they have one, and the local user. Nothing verifies it.
func author(ctx context.Context, s catalog.Store) string {
	name := "unknown"
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	if host, err := os.Hostname(); err == nil {
		name += "@" + host
	}
	if agents, isKVStore := s.(*Agents); isKVStore {
		s = agents.Store
	}
	if named, can := s.(store.Named); can {
		if credentials := named.User(ctx); credentials != "" {
			return fmt.Sprintf("%.200s (%s)", credentials, name)
		}
	}
	return name
}
