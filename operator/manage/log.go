package manage

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/history"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/catalog"
	"github.com/netreap/netreap/pkg/policy/changelog"
	"github.com/netreap/netreap/pkg/store/variables"
)

func logCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "log",
		Short: "List the changes to all policies, the newest first",
		Long: "List who changed which policies, and when. Each run of `netreap policy` is one change, with a number\n" +
			"for `undo`. Other tools' writes have no number, and the time at which the leader saw them.",
		Example: "  netreap policy log --since 10m",
		Args:    cli.Args(cobra.NoArgs),
	}
	c, output, since := connectionFlags(cmd), cli.OutputFlag(cmd), sinceFlag(cmd, "only the changes")
	most := cmd.Flags().Uint("limit", 0, "the most changes to list (default: 20, and all with --since or -o json)")
	cmd.RunE = c.run(func(cmd *cobra.Command, _ []string) error {
		policies, err := c.Policies(cmd.Context())
		if err != nil {
			return err
		}
		entries, err := c.changes(cmd, policies)
		if err != nil {
			return err
		}
		entries = slices.DeleteFunc(entries, func(e changelog.Entry) bool { return e.Time.Before(since.Time) })
		if *most == 0 && since.IsZero() && !output.JSON() {
			*most = 20
		}
		shown, more := entries, ""
		if *most > 0 && uint(len(entries)) > *most {
			shown, more = entries[:*most], fmt.Sprintf("and %d earlier: see --limit\n", uint(len(entries))-*most)
		}
		return cli.Show(cmd, output, append([]changelog.Entry{}, shown...), logText(shown, policies.Place())+more)
	})
	return cmd
}

func (c *Connection) changes(cmd *cobra.Command, policies *Policies) ([]changelog.Entry, error) {
	ctx := cmd.Context()
	logs := catalog.Logs{Own: policies, Warn: func(subject string, warnings ...string) { warn(cmd, subject, warnings...) }}
	logs.Seen = func() (changelog.Ring, error) {
		agents, err := c.Agents(ctx)
		if err != nil {
			return changelog.Ring{}, err
		}
		return changelog.Ring{Store: agents, Folder: agents.Cluster.SeenChanges()}, nil
	}
	logs.Open = func(namespace string) (*Policies, error) {
		at := location{prefix: policies.Prefix}
		if namespace != "" {
			at.kind, at.namespace = variables.Kind, namespace
		}
		return c.policiesAt(ctx, at, "--policy-store")
	}
	return logs.Read(ctx)
}

func logText(entries []changelog.Entry, here changelog.Place) string {
	if len(entries) == 0 {
		return "No changes.\n"
	}
	rows := cli.Table{{"CHANGE", "TIME", "ACTION", "AUTHOR", "POLICIES", "MESSAGE"}}
	for _, e := range entries {
		number, action, where := "", string(e.Action), ""
		switch {
		case e.Place == here || e.Place == changelog.Place{}:
		case e.Namespace != "":
			where = " (Nomad namespace " + e.Namespace + ")"
		default:
			where = " (" + e.Prefix + ")"
		}
		if e.Number > 0 {
			number = strconv.FormatUint(e.Number, 10) + where
			where = ""
		}
		switch {
		case e.Undoes > 0:
			action += fmt.Sprint(" of ", e.Undoes)
		case e.Late:
			action += ", seen late"
		}
		if e.Unfinished {
			action += ", unfinished"
		}
		rows.Add(number, e.Time.UTC().Format(time.RFC3339), action, e.Author, touchedText(e)+where, e.Message)
	}
	return rows.String()
}

func touchedText(e changelog.Entry) string {
	var parts []string
	for _, verb := range []changelog.Verb{changelog.Created, changelog.Updated, changelog.Written, changelog.Deleted} {
		var names []string
		for _, t := range e.Policies {
			if t.Verb == verb {
				names = append(names, t.Name)
			}
		}
		if len(names) > 0 {
			parts = append(parts, string(verb)+" "+overview.Some(names))
		}
	}
	if e.More > 0 {
		parts = append(parts, fmt.Sprintf("%d not named", e.More))
	}
	return strings.Join(parts, "; ")
}

func undoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "undo [CHANGE]",
		Short: "Take back a whole change, by default the last",
		Long: "Take back all that one run of `netreap policy` wrote, in one step. CHANGE is its number in `netreap policy log`.\n" +
			"It refuses if one of those policies has been written since.",
		Args: cli.Args(cobra.MaximumNArgs(1)),
	}
	w := writingFlags(cmd, history.Undo)
	w.showDiff = true
	cmd.RunE = w.run(func(cmd *cobra.Command, args []string) error {
		var number uint64
		if len(args) > 0 {
			if number, _ = strconv.ParseUint(args[0], 10, 64); number == 0 {
				return cli.Usagef("%q is no change: give a number from `netreap policy log`", args[0])
			}
		}
		policies, err := w.Policies(cmd.Context())
		if err != nil {
			return err
		}
		e, err := undoable(cmd.Context(), policies, w.policyKey, number)
		if err == nil && e.Place != policies.Place() {
			policies, _, err = w.holderOf(cmd.Context(), policy.SingleKeyPrefix+w.policyKey)
		}
		if err != nil {
			return err
		}
		plan, err := policies.PlanUndo(cmd.Context(), e, &findings{cmd: cmd})
		if err != nil {
			return fmt.Errorf("change %d cannot be undone: %w", e.Number, err)
		}
		if w.undoes = e.Number; !w.output.JSON() {
			cmd.PrintErrf("undoing change %d, the %s by %s at %s\n", e.Number, e.Action, cli.Text(e.Author), e.Time.UTC().Format(time.RFC3339))
		}
		return w.carryOut(cmd, policies, plan)
	})
	return cmd
}

// undoable finds the change with that number, or for 0 the last, and fails if a later change has touched its policies.
// Only changes to these policies, or to the one at singleKey, can be undone.
func undoable(ctx context.Context, policies *Policies, singleKey string, number uint64) (changelog.Entry, error) {
	ours := func(e changelog.Entry) bool {
		return e.Place == policies.Place() || e.Namespace == "" && len(e.Policies) == 1 && e.Prefix+e.Policies[0].Name == singleKey
	}
	ring, err := policies.Log().Read(ctx)
	if err != nil && (number == 0 || !errors.Is(err, history.ErrCorrupt)) {
		return changelog.Entry{}, err
	}
	for _, e := range slices.Backward(ring) {
		if e.Number != number && (number != 0 || !ours(e)) {
			continue
		}
		switch later, name, overtaken := changelog.Overtaken(e, ring); {
		case !ours(e):
			return e, fmt.Errorf("change %d is under the prefix %q: give that as --policies-prefix", number, e.Prefix)
		case overtaken:
			return e, fmt.Errorf("change %d cannot be undone: change %d, by %s, has since touched %q; use `netreap policy rollback` for single policies", e.Number, later.Number, cli.Text(later.Author), name)
		default:
			return e, nil
		}
	}
	if number == 0 {
		return changelog.Entry{}, fmt.Errorf("the log has no change to %s", policies)
	}
	return changelog.Entry{}, fmt.Errorf("the log of %s has no change %d: see `netreap policy log`", policies, number)
}
