package manage

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/ledger"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/catalog"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

// Survey is the flags of a command that reads every source of policies, as a node does.
type Survey struct {
	*Connection
	policyKey string
	// stored is nil until storedIn has read them.
	stored *overview.Policies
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

// storedIn reads the policies once for all the questions of a command.
func (s *Survey) storedIn(ctx context.Context, stores overview.Stores) (overview.Policies, error) {
	if s.stored == nil {
		stored, err := stores.Policies(ctx)
		if err != nil {
			return stored, err
		}
		s.stored = &stored
	}
	return *s.stored, nil
}

// plannedRules has the rules that nodes would get for each policy in the plan, by its ID there. A deleted one has nil.
func (s *Survey) plannedRules(cluster keys.Cluster, policies *Policies, p catalog.Plan) (map[string]policy.Rules, error) {
	source, folder := ledger.PrefixSource(policies.Prefix), policies.Prefix
	if policies.IsVariables() {
		source, folder = ledger.VariablesSource(cluster, s.adminNamespace), cluster.Mirror()+policies.Namespace+"/"
	}
	planned := make(map[string]policy.Rules, len(p.Edits))
	for _, change := range p.Edits {
		id, _ := source.Identify(store.Entry{Key: folder + change.Name})
		if planned[id] = nil; change.Verb == catalog.Deleted {
			continue
		}
		rules, err := policy.Decode(change.Value)
		if err == nil {
			planned[id], err = policies.Scope(rules)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", change.Name, err)
		}
	}
	return planned, nil
}
