package main

import (
	"context"
	"errors"
	"log/slog"
	"os"

	"github.com/cilium/cilium/pkg/logging"
	"github.com/cilium/hive"
	"github.com/cilium/hive/cell"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.uber.org/dig"

	"github.com/netreap/netreap/cells/doctor"
	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/operator/inspect"
	"github.com/netreap/netreap/operator/manage"
	"github.com/netreap/netreap/operator/offline"
	"github.com/netreap/netreap/operator/settings"
	"github.com/netreap/netreap/operator/setup"
	"github.com/netreap/netreap/pkg/logs"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/version"
)

func newRoot() *cobra.Command {
	var physician *doctor.Doctor
	h := newHive(cell.Invoke(func(d *doctor.Doctor) { physician = d }))
	root := &cobra.Command{
		Use:   "netreap",
		Short: "The Cilium operator for Nomad",
		Long: `With no command, netreap runs the operator: it gives each allocation on this node
its identity, hands the local cilium-agent its policies, and keeps the cluster clean.

Each flag can also be set as NETREAP_<FLAG>, or in the config file.`,
		Example: `  # Beside an agent, with its kvstore and cluster name:
  netreap

  # Only the leader's work, with no agent:
  netreap --role cluster --kvstore etcd --kvstore-opts etcd.config=/etc/cilium/etcd.yaml`,
		Version:       version.String(),
		Args:          cobra.NoArgs,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	h.RegisterFlags(root.Flags())
	debug := root.Flags().Bool("debug", false, "log in detail")
	format := root.Flags().String("log-format", "text", "text or json")
	addRetiredFlags(root.Flags())
	operatorFlags := pflag.NewFlagSet("operator", pflag.ContinueOnError)
	operatorFlags.AddFlagSet(root.Flags())
	root.PersistentFlags().String(settings.FileFlag, "", "a YAML or JSON file of settings, by flag name (default: the one that a join has left)")

	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		if !cmd.Flags().Changed(settings.FileFlag) && os.Getenv(settings.EnvName(settings.FileFlag)) == "" {
			if err := cmd.Flags().Set(settings.FileFlag, setup.DefaultConfig(cmd)); err != nil {
				return err
			}
		}
		return settings.Fill(cmd.Flags(), root.Flags())
	}
	root.RunE = func(cmd *cobra.Command, _ []string) error {
		log, err := logs.New(cmd.ErrOrStderr(), *format, *debug)
		if err != nil {
			return cli.Usagef("--log-format: %w", err)
		}
		slog.SetDefault(log)
		logging.DefaultSlogLogger = log
		warnRetired(log, root.Flags())
		limitMemory(log)
		return operate(cmd.Context(), h, log)
	}

	policy := &cobra.Command{Use: "policy", Short: "Check, apply and inspect policies"}
	policy.AddCommand(offline.PolicyCommands()...)
	policy.AddCommand(manage.PolicyCommands()...)
	policy.AddCommand(inspect.TestCommand())
	cells := h.Command()
	cells.Short = "List the operator's cells, with their settings and start-up order"
	root.AddCommand(policy, manage.ServiceCommand(), manage.FlowsCommand(), manage.IPAMCommand(), manage.ConfirmCommand(), versionCommand(), cells)
	root.AddCommand(setup.Commands()...)
	root.AddCommand(inspect.Commands(operatorFlags, func() (*doctor.Doctor, error) {
		// Populate builds the cells and checks their settings, and starts nothing.
		err := h.Populate(slog.New(slog.DiscardHandler))
		return physician, asUsage(err)
	})...)
	return root
}

func operate(ctx context.Context, h *hive.Hive, log *slog.Logger) error {
	log.Info("Starting netreap", "version", version.String())
	// A signal may come before Hive listens for one.
	defer context.AfterFunc(ctx, func() { h.Shutdown() })()
	err := h.Populate(log)
	if err == nil {
		err = h.Run(log)
	}
	return asUsage(err)
}

// asUsage turns a wrong setting into a usage error, and drops Hive's long account of which cell found it.
func asUsage(err error) error {
	if errors.Is(err, store.ErrSettings) {
		return cli.Usagef("%w", dig.RootCause(err))
	}
	return err
}

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the version", Args: cobra.NoArgs}
	output := cli.OutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return cli.Show(cmd, output, map[string]string{"version": version.String()}, "netreap "+version.String()+"\n")
	}
	return cmd
}
