package manage

import (
	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
)

// PolicyCommands returns the subcommands of `netreap policy` that use a store.
func PolicyCommands() []*cobra.Command {
	return []*cobra.Command{
		applyCommand(), diffCommand(), listCommand(), getCommand(), deleteCommand(),
		historyCommand(), rollbackCommand(), copyCommand(), migrateCommand(), statusCommand(),
	}
}

// usage makes the failure of a check on arguments a usage error.
func usage(check cobra.PositionalArgs) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if err := check(cmd, args); err != nil {
			return cli.Usagef("%w: use %s", err, cmd.UseLine())
		}
		return nil
	}
}
