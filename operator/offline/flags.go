package offline

import (
	"fmt"
	"regexp"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/policy"
)

// AgentFlags adds the flags that describe an agent to cmd, and returns their
// reader. They have the names and defaults of the agent's own flags.
func AgentFlags(cmd *cobra.Command) func() (policy.Agent, error) {
	var agent policy.Agent
	flags := cmd.Flags()
	version := flags.String("agent-version", fmt.Sprintf("1.%d", policy.NewestMinor), "version of the Cilium agent, such as 1.15 or v1.20.5")
	flags.BoolVar(&agent.L7Proxy, "enable-l7-proxy", true, "as on the agent: DNS, HTTP and TLS rules work")
	flags.BoolVar(&agent.ICMPRules, "enable-icmp-rules", true, "as on the agent: icmps works")
	flags.BoolVar(&agent.NodeSelectorLabels, "enable-node-selector-labels", false, "as on the agent: fromNodes and toNodes work")
	flags.BoolVar(&agent.ExtendedIPProtocols, "enable-extended-ip-protocols", false, "as on the agent: VRRP, IGMP and tunnel protocols work")
	flags.BoolVar(&agent.NonDefaultDeny, "enable-non-default-deny-policies", true, "as on the agent: enableDefaultDeny works")
	return func() (policy.Agent, error) {
		if match := regexp.MustCompile(`^v?1\.(\d\d?)($|[-.+ ])`).FindStringSubmatch(*version); match != nil {
			if minor, err := strconv.Atoi(match[1]); err == nil && minor >= policy.OldestMinor {
				// A failure here would keep the shipped unit from starting a newer agent.
				if agent.Minor = min(minor, policy.NewestMinor); minor > policy.NewestMinor {
					cmd.PrintErrf("warning: --agent-version %s is newer than this netreap knows, and counts as 1.%d\n", *version, policy.NewestMinor)
				}
				return agent, nil
			}
		}
		return policy.Agent{}, cli.Usagef("--agent-version %q is not supported: use 1.%d to 1.%d", *version, policy.OldestMinor, policy.NewestMinor)
	}
}
