package manage

import (
	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/history"
)

func rollbackCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "rollback NAME", Short: "Bring back an earlier version of a policy", Args: cli.Args(cobra.ExactArgs(1))}
	w := writingFlags(cmd, history.Rollback)
	w.showDiff = true
	to := cmd.Flags().Int("to", 0, "the version to bring back (default: the one before the current)")
	cmd.RunE = w.run(func(cmd *cobra.Command, args []string) error {
		policies, args, err := w.holderOf(cmd.Context(), args...)
		if err != nil {
			return err
		}
		past, err := policies.Past(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		if !cmd.Flags().Changed("to") {
			if *to, err = past.Previous(); err != nil {
				return err
			}
		}
		plan, err := policies.PlanRollback(past, *to, &findings{cmd: cmd})
		if err != nil {
			return err
		}
		return w.carryOut(cmd, policies, plan)
	})
	return cmd
}
