package offline

import (
	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
)

// PolicyCommands returns the subcommands validate, render and prepare of "netreap policy".
func PolicyCommands() []*cobra.Command {
	return []*cobra.Command{validateCommand(), renderCommand(), prepareCommand()}
}

// usage makes a wrong count of arguments a usage error.
func usage(check cobra.PositionalArgs) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if err := check(cmd, args); err != nil {
			return cli.Usagef("%v; usage: %s", err, cmd.UseLine())
		}
		return nil
	}
}
