package manage

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
)

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Say which nodes enforce the stored policies",
		Long:  "Say which nodes enforce the stored policies, and what the others refuse.\nThe status is 1 unless all do, no change is unfinished and no removal is held.",
		Args:  cli.Args(cobra.NoArgs),
	}
	c, w, output := connectionFlags(cmd), waitingFlags(cmd), cli.OutputFlag(cmd)
	cmd.RunE = c.run(func(cmd *cobra.Command, _ []string) error {
		policies, err := c.Policies(cmd.Context())
		if err != nil {
			return err
		}
		e, err := w.await(cmd.Context(), cmd, c, policies, nil)
		if err != nil {
			return err
		}
		rows := cli.Table{{"NODE", "AGENT", "DELIVERY", "REVISION", "POLICIES", "STATE"}}
		for _, node := range e.Nodes {
			rows.Add(node.Name, node.Agent, node.Delivery, fmt.Sprint(node.Revision), fmt.Sprint(node.Policies), string(node.State))
		}
		text := rows.String() + "\n" + summary(e)
		if e.HoldsRemovals() {
			text += "a guard holds removals: see `netreap confirm --dry-run`\n"
		}
		if err := cli.Show(cmd, output, e, text); err != nil || e.Complete && !e.HoldsRemovals() && len(e.Unfinished) == 0 {
			return err
		}
		return cli.ErrReported
	})
	return cmd
}
