// Package policy brings the stored policies to the local agent.
package policy

import (
	"fmt"

	"github.com/cilium/hive/cell"
	"github.com/spf13/pflag"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/ledger"
	"github.com/netreap/netreap/pkg/store"
)

// Cell provides the *Policies.
var Cell = cell.Module(
	"policy",
	"Delivers policies to the agent",

	cell.Config(Config{PoliciesPrefix: keys.Policies, PolicyKey: keys.SinglePolicy, AdminNamespace: "default"}),
	cell.Provide(newPolicies),
	cell.Invoke(func(*Policies) {}),
)

// Config names the sources of policies.
type Config struct {
	PoliciesPrefix  string
	PolicyKey       string
	NomadVariables  bool
	AdminNamespace  string
	AllowOtherRules bool
	AllowChecks     bool
}

// Flags implements cell.Flagger.
func (c Config) Flags(flags *pflag.FlagSet) {
	flags.StringP("policies-prefix", "p", c.PoliciesPrefix, "the prefix that holds one policy a key; empty for none")
	flags.StringP("policy-key", "k", c.PolicyKey, "a single key that holds a policy; empty for none")
	flags.Bool("nomad-variables", c.NomadVariables, "also enforce the Nomad Variables under "+keys.Policies+"/; set it on every operator")
	flags.String("admin-namespace", c.AdminNamespace, "the Nomad namespace whose variables may govern every workload")
	flags.Bool("allow-checks", c.AllowChecks, "let the node reach the ports of its allocations' HTTP, TCP and gRPC checks, unless a rule denies it")
	flags.Bool("allow-other-rules", c.AllowOtherRules, "report no fault for rules that others give the agent, by a file or by REST")
}

// Sources lists the sources in use.
func (c Config) Sources(cluster keys.Cluster) []ledger.Source {
	var sources []ledger.Source
	if c.PoliciesPrefix != "" {
		sources = append(sources, ledger.PrefixSource(c.PoliciesPrefix))
	}
	if c.PolicyKey != "" {
		sources = append(sources, ledger.KeySource(c.PolicyKey))
	}
	if c.NomadVariables {
		sources = append(sources, ledger.VariablesSource(cluster, c.AdminNamespace))
	}
	return sources
}

func (c Config) validate() error {
	if len(c.Sources("")) == 0 {
		return fmt.Errorf("%w: no source of policies: set --policies-prefix, --policy-key or --nomad-variables", store.ErrSettings)
	}
	return nil
}
