package offline

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/policy/lockout"
)

type validation struct {
	File     string   `json:"file"`
	Rules    int      `json:"rules"`
	Error    string   `json:"error,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

func validateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "validate FILE...",
		Short: "Check policy files, with no store or agent",
		Example: `  netreap policy validate policies/*.yaml
  netreap policy validate --agent-version 1.15 --enable-l7-proxy=false - < ledger.json`,
		Args: cli.Args(cobra.MinimumNArgs(1)),
	}
	readAgent, output := AgentFlags(cmd), cli.OutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		agent, err := readAgent()
		if err != nil {
			return err
		}
		var outcome error
		results := make([]validation, len(paths))
		hostRules := lockout.Set{}
		for i, path := range paths {
			parsed, err := load(cmd, path, agent)
			results[i] = validation{File: path, Rules: len(parsed.Rules), Warnings: parsed.Warnings}
			if err != nil {
				results[i].Error, outcome = err.Error(), cli.ErrReported
			} else {
				hostRules.Put(path, parsed.Rules.JSON())
			}
		}
		// The files are judged together, since one may allow what another closes.
		cuts := lockout.Advise(nil, hostRules, lockout.UsualKVStore(), lockout.Assumed("the servers of Nomad", nomad.RPCPort))
		for i, path := range paths {
			results[i].Warnings = append(results[i].Warnings, cuts[path]...)
		}
		if output.JSON() {
			err = cli.PrintJSON(cmd.OutOrStdout(), results)
		} else {
			err = printValidations(cmd, results)
		}
		if err != nil {
			return err
		}
		return outcome
	}
	return cmd
}

func printValidations(cmd *cobra.Command, results []validation) error {
	for _, r := range results {
		warn(cmd, r.File, r.Warnings)
		if r.Error != "" {
			cmd.PrintErrf("%s: %s\n", displayName(r.File), r.Error)
		} else if _, err := fmt.Fprintf(cmd.OutOrStdout(), "%s: valid, %s\n", displayName(r.File), count(r.Rules, "rule", "rules")); err != nil {
			return err
		}
	}
	return nil
}

func count(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}
