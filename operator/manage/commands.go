package manage

import (
	"github.com/spf13/cobra"
)

// PolicyCommands returns the subcommands of `netreap policy` that use a store.
func PolicyCommands() []*cobra.Command {
	return []*cobra.Command{
		applyCommand(), diffCommand(), listCommand(), getCommand(), deleteCommand(),
		historyCommand(), rollbackCommand(), copyCommand(), migrateCommand(), statusCommand(),
		draftCommand(), logCommand(), undoCommand(),
	}
}
