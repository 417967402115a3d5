package inspect

import (
	"cmp"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/explain/inquiry"
	"github.com/netreap/netreap/pkg/explain/ways"
)

func explainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain --from NS/JOB[/GROUP] --to NS/JOB[/GROUP] --port PORT[/PROTOCOL]",
		Short: "Say whether one workload may reach another, and by which rule",
		Long: "Say whether a connection is allowed, on egress and on ingress, and by which policy and rule.\n" +
			"The status is 0 if it is allowed, 1 if it is denied, and 2 if there is no answer. A job\n" +
			"with several groups or identities is allowed only if each of them is.\n\n" +
			"A port that the job maps has more than one way in. The answer is \"allowed\" if the direct way\n" +
			"and those that a service advertises are, and \"denied\" if all are. Otherwise choose with --via.\n\n" +
			"--to also takes a service, by its full name or by a plain one in the source's namespace. Each\n" +
			"instance is then judged, and so is the look-up. --port may be left out if the service has just one.\n\n" +
			"Any other --to with a dot is a DNS name outside the cluster, which the source is taken to look up.\n\n" + sceneHelp,
		Example: `  netreap explain --from shop/web --to shop/db --port 5432/tcp
  netreap explain --from shop/web --to ledger.pay.service.nomad
  netreap explain --from shop/web/front --to api.example.com --port 443
  netreap explain --from node:client-1 --to shop/web --port http --via mapped
  netreap explain --from 192.0.2.7 --to node:client-1 --port icmp
  netreap explain -f policies/ --job web.nomad.hcl --from shop/web --to-labels nomad:tier=db --port 5432`,
		Args: cobra.NoArgs,
	}
	from, to := endFlags(cmd, "from", "source"), endFlags(cmd, "to", "destination")
	port := cmd.Flags().String("port", "", "the destination's port or its label, with /tcp (the default), /udp or /sctp; or icmp, icmpv6, or TYPE/icmp")
	via := cmd.Flags().String("via", "", "judge only one kind of way: direct, to the destination's own address, or mapped, through a port of its node")
	scene, output := sceneFlags(cmd), cli.OutputFlag(cmd)
	decide := func(cmd *cobra.Command) (inquiry.Explanation, error) {
		q, err := inquiry.Ask(*from, *to, *port, ways.Via(*via))
		if err != nil {
			return inquiry.Explanation{}, err
		}
		c, err := scene.read(cmd, q.IsToService())
		if err != nil {
			return inquiry.Explanation{}, err
		}
		return c.Explain(cmd.Context(), q)
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		defer scene.survey.Close()
		result, err := decide(cmd)
		if err != nil {
			// A script that expects "denied" must not take a failure for that.
			return cli.Usagef("%w", err)
		}
		if err = show(cmd, output, result, result.Allowed, writeExplanation); result.Unsettled && errors.Is(err, cli.ErrReported) {
			return cli.Usagef("there is no one answer: see the reasons above. Where ways disagree, --via chooses one kind")
		}
		return err
	}
	return cmd
}

func endFlags(cmd *cobra.Command, flag, role string) *inquiry.End {
	end := &inquiry.End{Field: "--" + flag}
	cmd.Flags().StringVar(&end.Name, flag, "", "the "+role+": NS/JOB[/GROUP], node:NAME, or the address of a node or outside the cluster")
	cmd.Flags().StringSliceVar(&end.Labels, flag+"-labels", nil, "or its labels, as source:key=value,...; a node is reserved:host or reserved:remote-node")
	return end
}

func writeExplanation(p *page, e inquiry.Explanation) {
	for _, c := range e.Connections {
		p.line("%s: %s -> %s on %s", c.Word(), c.From.Name, c.To.Name, cmp.Or(c.Port, e.Port))
		for _, line := range c.Reasons(cli.Text) {
			p.WriteString(strings.Repeat("  ", line.Depth+1) + line.Text + "\n")
		}
	}
}
