package offline

import (
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policydir"
)

type preparation struct {
	Policies int               `json:"policies"`
	Written  int               `json:"filesWritten"`
	Complete bool              `json:"complete"`
	Damaged  []string          `json:"damaged,omitempty"`
	Narrowed map[string]string `json:"narrowed,omitempty"` // the reason, by policy
}

func prepareCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "prepare",
		Short: "Make the policy directory valid for the agent that is about to start",
		Long: `An agent exits on a missing policy directory, and on a file that its version or
flags make invalid. Run prepare before the agent starts, with the same settings.

It creates the directory, sets damaged files aside, and narrows the policies that
this agent cannot enforce. Those are warnings: the exit status is 0 whenever
netreap's files are safe to start on.`,
		Example: `  netreap policy prepare --agent-version 1.20 --enable-l7-proxy=false`,
		Args:    cli.Args(cobra.NoArgs),
	}
	readAgent, output := AgentFlags(cmd), cli.OutputFlag(cmd)
	path := cmd.Flags().String("policy-dir", keys.DefaultPolicyDir, "the agent's --static-cnp-path")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		agent, err := readAgent()
		if err != nil {
			return err
		}
		result, err := prepare(*path, agent)
		if err != nil {
			return err
		}
		if output.JSON() {
			return cli.PrintJSON(cmd.OutOrStdout(), result)
		}
		for _, damage := range result.Damaged {
			cmd.PrintErrf("warning: %s; it was set aside, and its policies are not enforced until the operator has read the store\n", cli.Text(damage))
		}
		for _, id := range slices.Sorted(maps.Keys(result.Narrowed)) {
			cmd.PrintErrf("warning: policy %s is narrowed: %s\n", cli.Text(id), cli.Text(result.Narrowed[id]))
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s: ready for agent 1.%d, %s, %s written\n",
			cli.Text(*path), agent.Minor, count(result.Policies, "policy", "policies"), count(result.Written, "file", "files"))
		return err
	}
	return cmd
}

func prepare(path string, agent policy.Agent) (preparation, error) {
	result := preparation{Narrowed: map[string]string{}}
	agent.Starting = true
	dir, err := policydir.Open(path)
	if err != nil {
		return result, err
	}
	agent.NamesPolicies = dir.Named()
	for _, damage := range dir.Damaged() {
		result.Damaged = append(result.Damaged, damage.Error())
	}
	if err := dir.Repair(); err != nil {
		return result, err
	}
	if result.Written, err = dir.Flush(agent); err != nil {
		return result, err
	}
	records := dir.Records()
	for _, record := range records {
		rules, err := policy.Decode(record.Rules)
		if err == nil {
			err = rules.Check(agent)
		}
		if err != nil {
			result.Narrowed[record.ID] = err.Error()
		}
	}
	result.Policies, result.Complete = len(records), dir.Complete()
	return result, nil
}
