package manage

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/ledger"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/report"
)

// Survey is the flags of a command that reads every source of policies, as a node does.
type Survey struct {
	*Connection
	policyKey string
}

// SurveyFlags adds them to cmd.
func SurveyFlags(cmd *cobra.Command) *Survey {
	s := &Survey{Connection: connectionFlags(cmd)}
	cmd.Flags().StringVarP(&s.policyKey, "policy-key", "k", keys.SinglePolicy, "a single key that holds a policy; empty for none")
	return s
}

// Stores opens the stores. Nomad Variables count if some node says that it reads them.
func (s *Survey) Stores(ctx context.Context) (overview.Stores, overview.Fleet, error) {
	agents, err := s.Agents(ctx)
	if err != nil {
		return overview.Stores{}, overview.Fleet{}, err
	}
	stores := overview.Stores{KV: agents, PolicyStore: agents, Cluster: agents.Cluster}
	fleet, err := stores.Fleet(ctx)
	if err != nil {
		return stores, fleet, err
	}
	mirrored := slices.ContainsFunc(fleet.Reports, func(node report.Node) bool { return node.Sources[report.SourceVariables].Prefix != "" })
	if s.policies.prefix != "" {
		policies, err := s.Policies(ctx)
		if err != nil {
			return stores, fleet, err
		}
		if policies.IsVariables() {
			mirrored, stores.Variables = true, policies
		} else {
			stores.PolicyStore = policies.Store
		}
		stores.Sources = append(stores.Sources, ledger.PrefixSource(s.policies.prefix))
	}
	if s.policyKey != "" {
		stores.Sources = append(stores.Sources, ledger.KeySource(s.policyKey))
	}
	if mirrored {
		stores.Sources = append(stores.Sources, ledger.VariablesSource(agents.Cluster, s.adminNamespace))
	}
	return stores, fleet, nil
}
