package manage

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/policy/catalog"
	"github.com/netreap/netreap/pkg/printable"
	"github.com/netreap/netreap/pkg/store"
)

func getCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "get NAME", Short: "Print a stored policy", Args: cli.Args(cobra.ExactArgs(1))}
	c, output := connectionFlags(cmd), cli.OutputFlag(cmd)
	at := cmd.Flags().Int("at", 0, "print this version from the history")
	cmd.RunE = c.run(func(cmd *cobra.Command, args []string) error {
		policies, args, err := c.holderOf(cmd.Context(), args...)
		if own, isJobs := errors.AsType[inJob](err); isJobs && !cmd.Flags().Changed("at") {
			return c.showJobPolicy(cmd, output, string(own))
		} else if err != nil {
			return err
		}
		var entry store.Entry
		if cmd.Flags().Changed("at") {
			entry.Value, err = policies.ValueAt(cmd.Context(), args[0], *at)
		} else {
			var found map[string]store.Entry
			found, err = policies.Named(cmd.Context(), args)
			entry = found[args[0]]
		}
		if err != nil {
			return err
		}
		l := policies.Describe(args[0], entry)
		l.Value = string(entry.Value)
		text := indented(entry.Value)
		if isTerminal(cmd.OutOrStdout()) {
			text = strings.Join(printable.Lines(text), "")
		} else if strings.HasSuffix(text, "]") {
			text += "\n"
		}
		return cli.Show(cmd, output, l, text)
	})
	return cmd
}

// showJobPolicy prints the rules as nodes have made them of a job's meta. The name may leave out the version.
func (c *Connection) showJobPolicy(cmd *cobra.Command, output *cli.Output, name string) error {
	agents, err := c.Agents(cmd.Context())
	if err != nil {
		return err
	}
	all, err := overview.Stores{KV: agents, Cluster: agents.Cluster}.JobPolicies(cmd.Context())
	if err != nil {
		return err
	}
	all = slices.DeleteFunc(all, func(p overview.Policy) bool { return p.Name != name && !strings.HasPrefix(p.Name, name+"@") })
	if len(all) == 0 {
		return fmt.Errorf("no node is known to enforce the policy %q: `nomad job inspect` shows a job's meta", name)
	} else if len(all) > 1 {
		return fmt.Errorf("several versions run: give one, such as %q or %q", all[0].Name, all[1].Name)
	}
	value := all[0].Rules.JSON()
	l := catalog.Listing{Name: all[0].Name, Rules: len(all[0].Rules), State: "valid", Value: string(value)}
	return cli.Show(cmd, output, l, strings.Join(printable.Lines(indented(value)+"\n"), ""))
}

// indented lays out JSON, and leaves other text as it is.
func indented(value []byte) string {
	var out bytes.Buffer
	if json.Indent(&out, value, "", "  ") != nil {
		return string(value)
	}
	return out.String()
}
