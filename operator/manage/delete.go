package manage

import (
	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/history"
)

func deleteCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "delete NAME...", Short: "Delete stored policies, keeping their history", Args: cli.Args(cobra.MinimumNArgs(1))}
	w := writingFlags(cmd, history.Delete)
	ignoreAbsent := cmd.Flags().Bool("ignore-not-found", false, "pass over names that do not exist")
	cmd.RunE = w.run(func(cmd *cobra.Command, names []string) error {
		policies, names, err := w.holderOf(cmd.Context(), names...)
		if err != nil {
			return err
		}
		plan, err := policies.PlanDelete(cmd.Context(), names, *ignoreAbsent)
		if err != nil {
			return err
		}
		return w.carryOut(cmd, policies, plan)
	})
	return cmd
}
