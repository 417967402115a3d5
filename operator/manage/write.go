package manage

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/history"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/policy/catalog"
	"github.com/netreap/netreap/pkg/policy/change"
	"github.com/netreap/netreap/pkg/policy/rollout"
)

// writing is what the commands that change policies share: their flags, and all that follows the plan.
type writing struct {
	*Connection
	*waiting
	output   *cli.Output
	action   history.Action
	dryRun   bool
	showDiff bool
}

func writingFlags(cmd *cobra.Command, action history.Action) *writing {
	w := &writing{Connection: connectionFlags(cmd), waiting: waitingFlags(cmd), output: cli.OutputFlag(cmd), action: action}
	cmd.Flags().BoolVar(&w.dryRun, "dry-run", false, "say what would change, and write nothing")
	return w
}

// edit is one of a plan's, as it is printed.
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
}

// carryOut writes the plan, prints what was written, and waits if asked to.
func (w *writing) carryOut(cmd *cobra.Command, policies *Policies, p catalog.Plan) error {
	var agents *Agents
	var receipt catalog.Receipt
	var failure error
	w.warnOfLockout(cmd, policies, p)
	(&Survey{Connection: w.Connection, policyKey: keys.SinglePolicy}).warnOfFullMaps(cmd, policies, p)
	if !w.dryRun {
		if w.wait {
			if agents, failure = w.Agents(cmd.Context()); failure != nil {
				return fmt.Errorf("--wait reads the nodes' reports in the agents' kvstore: %w", failure)
			}
		}
		receipt, failure = policies.Commit(cmd.Context(), p, w.action, author())
		if failure == nil {
			warnOf(cmd, policies, receipt)
		}
	}
	result, err := w.outcomeOf(p)
	result.Unfinished = receipt.Unfinished
	if err == nil && !w.output.JSON() {
		_, err = fmt.Fprint(cmd.OutOrStdout(), result.text())
	}
	if failure == nil && err == nil && agents != nil {
		result.Enforcement, failure = w.await(cmd, agents, policies, &p)
		if result.Enforcement != nil && !w.output.JSON() {
			_, err = fmt.Fprint(cmd.OutOrStdout(), summary(result.Enforcement))
		}
	}
	if err == nil && w.output.JSON() {
		err = cli.PrintJSON(cmd.OutOrStdout(), result)
	}
	if failure == nil && !w.dryRun {
		if err := policies.ExpireHistories(cmd.Context(), p, time.Now()); err != nil {
			warn(cmd, keys.Histories, "old histories were not cleared out: "+err.Error())
		}
	}
	if err = errors.Join(failure, err); err == nil && result.Enforcement != nil && !result.Enforcement.Complete {
		return cli.ErrReported
	}
	return err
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
	result = outcome{Changes: []edit{}, Unchanged: len(p.Unchanged), DryRun: w.dryRun}
	for _, c := range p.Edits {
		if !c.Written && !w.dryRun {
			result.Pending++
			continue
		}
		shown := edit{Name: c.Name, Verb: c.Verb}
		if w.showDiff {
			if shown.Diff, err = c.Diff(); err != nil {
				return result, err
			}
		}
		result.Changes = append(result.Changes, shown)
	}
	return result, nil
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

// author is a note for people. Nothing verifies it.
func author() string {
	name := "unknown"
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	if host, err := os.Hostname(); err == nil {
		name += "@" + host
	}
	return name
}
