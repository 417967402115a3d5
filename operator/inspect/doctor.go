package inspect

import (
	"errors"
	"net"
	"net/netip"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/netreap/netreap/cells/doctor"
	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/operator/settings"
	"github.com/netreap/netreap/pkg/diagnose"
)

type diagnosis struct {
	// By is "operator" or "command": whose settings, credentials and mounts were checked.
	By string `json:"by"`
	diagnose.Report
}

func doctorCommand(operator *pflag.FlagSet, newDoctor func() (*doctor.Doctor, error)) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the whole chain, and say how to fix what is wrong",
		Long: "Check the agent, the policy directory, the CNI config, Nomad, the stores and the cluster.\n" +
			"The status is 1 if there is a finding.\n\n" +
			"The operator on this node makes the checks, with its own settings and credentials. If none\n" +
			"answers, or with --local or one of the operator's flags, this command makes them with yours.",
		Example: "  netreap doctor\n\n  # Before the operator's first start:\n  NOMAD_TOKEN=... netreap doctor --config /etc/netreap.yaml --local",
		Args:    cobra.NoArgs,
	}
	cmd.Flags().AddFlagSet(operator)
	local := cmd.Flags().Bool("local", false, "make the checks here, even if an operator answers")
	output := cli.OutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		operator.VisitAll(func(flag *pflag.Flag) {
			*local = *local || settings.Origin(flag) == "flag" && !strings.HasPrefix(flag.Name, "api-")
		})
		result, err := diagnosis{By: "operator"}, errNoOperator
		if !*local {
			result.Report, err = ask[diagnose.Report](cmd.Context(), cmd.Flags(), "/v1/doctor")
		}
		if address, _ := cmd.Flags().GetString("api-address"); err == nil && len(result.Skipped) > 0 && onThisHost(address) {
			// If this command's own settings are not valid, the operator's report stays as it is.
			if d, err := newDoctor(); err == nil {
				result.Report = d.CompleteOnHost(cmd.Context(), result.Report)
			}
		}
		if errors.Is(err, errNoOperator) {
			var d *doctor.Doctor
			if d, err = newDoctor(); err == nil {
				result, err = diagnosis{"command", d.Examine(cmd.Context())}, cmd.Context().Err()
			}
		}
		if err != nil {
			return err
		}
		return show(cmd, output, result, len(result.Findings) == 0, writeDiagnosis)
	}
	return cmd
}

func writeDiagnosis(p *page, d diagnosis) {
	for _, f := range d.Findings {
		p.line("[%s] %s: %s\n  Fix: %s\n", f.Check, f.Subject, f.Problem, f.Fix)
	}
	for _, skipped := range d.Skipped {
		p.line("Not checked: %s", skipped)
	}
	by := "this command's settings"
	if d.By == "operator" {
		by = "the running operator's settings"
	}
	switch len(d.Findings) {
	case 0:
		p.line("No findings, with %s.", by)
	case 1:
		p.line("1 finding, with %s.", by)
	default:
		p.line("%d findings, with %s.", len(d.Findings), by)
	}
}

// onThisHost says whether an operator that answers at the address shares the command's machine.
func onThisHost(address string) bool {
	host, _, _ := net.SplitHostPort(address) // It has answered there.
	ip, _ := netip.ParseAddr(host)
	return host == "" || strings.EqualFold(host, "localhost") || ip.IsLoopback() || ip.IsUnspecified()
}
