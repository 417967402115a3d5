// Command netreap is the Cilium operator for Nomad, and its command line.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
)

func main() { os.Exit(run(os.Args[1:])) }

// run returns the exit status: 0 fine, 1 a finding or failure, 2 wrong usage.
func run(args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	root := newRoot()
	root.SetArgs(withLongDashes(root, args))
	// cobra does not say which errors are its own, but they all come before a command runs.
	started := false
	markStart(root, &started)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if !errors.Is(err, cli.ErrReported) {
		for line := range strings.Lines("netreap: " + err.Error()) {
			fmt.Fprintln(os.Stderr, cli.Text(strings.TrimSuffix(line, "\n")))
		}
	}
	if _, usage := errors.AsType[cli.UsageError](err); usage || !started {
		fmt.Fprintf(os.Stderr, "See `%s --help`.\n", cmd.CommandPath())
		return 2
	}
	return 1
}

// markStart makes cmd and all commands below it set started when their own work begins.
func markStart(cmd *cobra.Command, started *bool) {
	if work := cmd.RunE; work != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*started = true
			return work(cmd, args)
		}
	} else if cmd.Run == nil {
		// Left to cobra, an unknown subcommand of a group prints help and succeeds.
		cmd.Args = cobra.NoArgs
		cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	}
	for _, child := range cmd.Commands() {
		markStart(child, started)
	}
}
