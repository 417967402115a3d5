package offline

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/policy"
)

func renderCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "render FILE",
		Short: "Print a policy file as the JSON array that would be stored",
		Example: `  netreap policy render ledger.yaml
  netreap policy render --scope finance --translate ledger.yaml`,
		Args: cli.Args(cobra.ExactArgs(1)),
	}
	readAgent := AgentFlags(cmd)
	cli.OutputFlag(cmd) // It takes -o like the other commands, and prints JSON either way.
	scope := cmd.Flags().String("scope", "", "confine the rules to this Nomad `namespace`, as a team's variable is")
	translate := cmd.Flags().Bool("translate", false, "print the rules as they are written to the agent's policy directory")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		agent, err := readAgent()
		if err != nil {
			return err
		}
		data, err := ReadFile(cmd, args[0])
		if err != nil {
			return err
		}
		parsed, rules, err := Parse(data, *scope, agent)
		if err != nil {
			return fmt.Errorf("%s: %w", displayName(args[0]), err)
		}
		if *translate {
			rules = rules.ForDirectory()
		}
		warn(cmd, args[0], parsed.Warnings)
		return cli.PrintJSON(cmd.OutOrStdout(), rules)
	}
	return cmd
}

// MigrateFile prints the rules that the older Netreap really enforced for a
// file. What it ignored, and where that is wider than it looks, goes to stderr.
func MigrateFile(cmd *cobra.Command, path string) error {
	data, err := ReadFile(cmd, path)
	if err != nil {
		return err
	}
	parsed, err := policy.Parse(data)
	if err == nil {
		parsed.Warnings = append(parsed.Warnings, "it is valid as it is, and needs no migration")
	} else if parsed, err = policy.ParseLegacy(data); err != nil {
		return fmt.Errorf("%s: the older Netreap did not enforce it: %w", displayName(path), err)
	} else if _, err := policy.Parse(parsed.Rules.JSON()); err != nil {
		parsed.Warnings = append(parsed.Warnings, "the migrated rules still need an edit: "+err.Error())
	}
	warn(cmd, path, parsed.Warnings)
	return cli.PrintJSON(cmd.OutOrStdout(), parsed.Rules)
}
