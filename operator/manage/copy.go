package manage

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/history"
)

func copyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "copy [NAME...] --to-store KIND",
		Short:   "Copy policies to another store, prefix or namespace",
		Example: "  netreap policy copy --policy-store consul --to-store etcd --to-store-opts etcd.config=etcd.yaml",
	}
	w, flags := writingFlags(cmd, history.Copy), cmd.Flags()
	var to location
	flags.StringVar(&to.kind, "to-store", "", "the target: etcd, consul or nomad")
	flags.StringVar(&to.options, "to-store-opts", "", "the target's options, as for --kvstore-opts")
	flags.StringVar(&to.prefix, "to-prefix", "", "the target's prefix (default: --policies-prefix)")
	flags.StringVar(&to.namespace, "to-namespace", "", "the target's namespace, for nomad")
	prune := flags.Bool("prune", false, "delete the target's policies that the source lacks")
	cmd.RunE = w.run(func(cmd *cobra.Command, names []string) error {
		if to.kind == "" {
			return cli.Usagef("give --to-store: etcd, consul or nomad")
		}
		if *prune && len(names) > 0 {
			return cli.Usagef("--prune copies every policy, and takes no names")
		}
		source, names, err := w.holderOf(cmd.Context(), names...)
		if err != nil {
			return err
		}
		to.prefix = cmp.Or(to.prefix, source.Prefix)
		target, err := w.policiesAt(cmd.Context(), to, "--to-store")
		if err != nil {
			return err
		}
		p, err := source.PlanCopy(cmd.Context(), target, names, *prune, &findings{cmd: cmd})
		if err != nil {
			return err
		}
		return w.carryOut(cmd, target, p)
	})
	return cmd
}
