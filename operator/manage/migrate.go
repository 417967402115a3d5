package manage

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/operator/offline"
	"github.com/netreap/netreap/pkg/history"
)

func migrateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "migrate [NAME... | -f FILE]",
		Short: "Rewrite policies to what the older Netreap really enforced",
		Long: "Rewrite the stored policies that have unknown fields or empty peer lists to what the\n" +
			"older Netreap really enforced, and show the difference. With -f, print that for a file, offline.",
	}
	w := writingFlags(cmd, history.Migrate)
	w.showDiff = true
	file := cmd.Flags().StringP("file", "f", "", "migrate this file to stdout, and leave the store alone")
	cmd.RunE = w.run(func(cmd *cobra.Command, names []string) error {
		if *file != "" && len(names) > 0 {
			return cli.Usagef("give -f or names, not both")
		}
		if *file != "" {
			return offline.MigrateFile(cmd, *file)
		}
		policies, names, err := w.holderOf(cmd.Context(), names...)
		if err != nil {
			return err
		}
		found := &findings{cmd: cmd}
		p, err := policies.PlanMigrate(cmd.Context(), names, found)
		if err != nil {
			return err
		}
		if err := w.carryOut(cmd, policies, p); err != nil || found.refused == 0 {
			return err
		}
		return fmt.Errorf("%d of the policies need an edit by hand", found.refused)
	})
	return cmd
}
