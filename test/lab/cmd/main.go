//go:build linux

// Command cmd starts, enters and ends a lab from the shell.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/test/lab"
)

func main() {
	var name string
	root := &cobra.Command{Use: "lab", Short: "A Nomad and Cilium cluster in namespaces", SilenceUsage: true}
	root.PersistentFlags().StringVar(&name, "name", "default", "the lab's name")
	root.AddCommand(upCommand(&name), &cobra.Command{
		Use: "prepare [CILIUM VERSION...]", Short: "Install and build all that labs need",
		RunE: func(_ *cobra.Command, args []string) error {
			var agents []lab.Version
			for _, arg := range args {
				agents = append(agents, lab.Version(arg))
			}
			return lab.Prepare(os.Stderr, agents...)
		},
	}, &cobra.Command{
		Use: "down", Short: "End every lab, or the one that --name gives", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !cmd.Flags().Changed("name") {
				return lab.Down("")
			}
			return lab.Down(name)
		},
	}, &cobra.Command{
		Use: "exec NODE|hub -- COMMAND...", Short: "Run a command on a host", Args: cobra.MinimumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			err := lab.Exec(cmd.Context(), name, args[0], args[1:])
			if exit, ok := errors.AsType[*exec.ExitError](err); ok {
				os.Exit(exit.ExitCode())
			}
			return err
		},
	})
	if root.Execute() != nil {
		os.Exit(1)
	}
}

func upCommand(name *string) *cobra.Command {
	opts := lab.Options{Detach: true, Log: os.Stderr}
	var operator, plain bool
	cmd := &cobra.Command{
		Use: "up [-- OPERATOR FLAG...]", Short: "Start a lab and leave it running",
		RunE: func(_ *cobra.Command, args []string) error {
			ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
			defer stop()
			opts.Name = *name
			if plain {
				opts.CNIConfig = lab.PlainCNI
			}
			l, err := lab.Up(ctx, opts)
			if err != nil {
				return err
			}
			if operator {
				if err := l.RunOperator(ctx, args...); err != nil {
					return errors.Join(err, l.Down())
				}
			}
			_, err = fmt.Printf("The lab is up, with its logs in %s. Try:\n"+
				"  go run ./test/lab/cmd --name %[2]s exec hub -- nomad node status\n"+
				"  go run ./test/lab/cmd --name %[2]s exec node1 -- cilium-dbg endpoint list\n", l.Dir, *name)
			return err
		},
	}
	flags := cmd.Flags()
	flags.IntVar(&opts.Nodes, "nodes", 2, "number of nodes")
	flags.StringVar((*string)(&opts.Agent), "agent", string(lab.Cilium120), "Cilium's version")
	flags.StringVar(&opts.Nomad, "nomad", "", "Nomad's version, such as 1.9")
	flags.BoolVar(&opts.Bare, "bare", false, "with --docker and --operator=false: no kvstore, no agent and nothing of netreap, as before an install")
	flags.BoolVar(&opts.Docker, "docker", false, "give the nodes systemd and Docker, and run the agents by the shipped unit")
	flags.BoolVar(&opts.DualStack, "dual-stack", false, "give hosts and allocations IPv6 addresses too")
	flags.StringVar((*string)(&opts.KVStore), "kvstore", string(lab.Etcd), "the agents' store: etcd or consul")
	flags.BoolVar(&opts.WithConsul, "consul", false, "run Consul beside etcd")
	flags.StringVar(&opts.ClusterName, "cluster-name", "default", "Cilium's cluster name")
	flags.BoolVar(&opts.L7Proxy, "l7-proxy", false, "turn on the agents' DNS proxy")
	flags.BoolVar(&opts.NomadACL, "nomad-acl", false, "turn on Nomad's ACLs")
	flags.StringArrayVar(&opts.AgentFlags, "agent-flag", nil, "a further flag for the agents; may be repeated")
	flags.BoolVar(&plain, "plain-cni", false, "use cilium-cni alone, not nomad/cilium.conflist")
	flags.BoolVar(&operator, "operator", true, "run netreap as a system job")
	return cmd
}
