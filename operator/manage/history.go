package manage

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/history"
)

func historyCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "history NAME", Short: "List a policy's last versions", Args: cli.Args(cobra.ExactArgs(1))}
	c, output := connectionFlags(cmd), cli.OutputFlag(cmd)
	cmd.RunE = c.run(func(cmd *cobra.Command, args []string) error {
		policies, args, err := c.holderOf(cmd.Context(), args...)
		if err != nil {
			return err
		}
		past, err := policies.Past(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		// Value hides the version's own, which would print as base64.
		type row struct {
			history.Version
			Value   string `json:"value,omitempty"`
			Current bool   `json:"current"`
		}
		var versions []row
		rows := cli.Table{{"VERSION", "TIME", "ACTION", "AUTHOR", "NOTE"}}
		for _, v := range past.Log {
			current, when, note := v.Number == past.CurrentNumber(), "", ""
			if !v.Time.IsZero() {
				when = v.Time.Format(time.RFC3339)
			}
			if current {
				note = "current"
			} else if v.Trimmed {
				note = "too large to keep"
			}
			versions = append(versions, row{v, string(v.Value), current})
			rows.Add(fmt.Sprint(v.Number), when, string(v.Action), v.Author, note)
		}
		if !versions[len(versions)-1].Current {
			rows.Add("", "", string(history.External), "", "deleted")
		}
		return cli.Show(cmd, output, versions, rows.String())
	})
	return cmd
}
