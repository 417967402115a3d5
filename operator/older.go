package main

import (
	"log/slog"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// This file keeps the older Netreap's command lines working.

func addRetiredFlags(flags *pflag.FlagSet) {
	flags.StringP("cilium-cidr", "c", "", "ignored: endpoints are found through the agent")
	flags.StringSliceP("exclude-tag", "e", nil, "ignored: Consul's catalog is not used")
}

func warnRetired(log *slog.Logger, flags *pflag.FlagSet) {
	for _, name := range []string{"cilium-cidr", "exclude-tag"} {
		if flags.Changed(name) {
			log.Warn("This flag is no longer needed, and is ignored", "flag", "--"+name)
		}
	}
}

// withLongDashes accepts "-debug" and "--p", as the older Netreap's parser did.
func withLongDashes(root *cobra.Command, args []string) []string {
	if cmd, _, err := root.Find(args); err == nil && cmd != root {
		return args
	}
	args = slices.Clone(args)
	for i, arg := range args {
		bare := strings.TrimLeft(arg, "-")
		name, _, _ := strings.Cut(bare, "=")
		switch {
		case bare == arg:
		case root.Flags().Lookup(name) != nil || name == "help" || name == "version":
			args[i] = "--" + bare
		case len(name) == 1:
			args[i] = "-" + bare
		}
	}
	return args
}
