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
	read      readings
}

// readings keep what has been read, so that all the questions of one command cost one reading and see one state.
type readings struct {
	stores     *overview.Stores
	fleet      *overview.Fleet
	stored     *overview.Policies
	identities *overview.Identities
}

// SurveyFlags adds a Survey's flags to cmd.
func SurveyFlags(cmd *cobra.Command) *Survey {
	s := &Survey{Connection: connectionFlags(cmd)}
	cmd.Flags().StringVarP(&s.policyKey, "policy-key", "k", keys.SinglePolicy, "a single key that holds a policy; empty for none")
	return s
}

// Stores opens the stores. Nomad Variables count if some node says that it reads them.
func (s *Survey) Stores(ctx context.Context) (overview.Stores, overview.Fleet, error) {
	if s.read.stores != nil {
		return *s.read.stores, *s.read.fleet, nil
	}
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
	}
	if stores.Sources = s.keyedSources(); mirrored {
		stores.Sources = append(stores.Sources, ledger.VariablesSource(agents.Cluster, s.adminNamespace))
	}
	s.read.stores, s.read.fleet = &stores, &fleet
	return stores, fleet, nil
}

func (s *Survey) storedIn(ctx context.Context, stores overview.Stores) (overview.Policies, error) {
	return readOnce(ctx, &s.read.stored, stores.Policies)
}

func (s *Survey) identitiesIn(ctx context.Context, stores overview.Stores) (overview.Identities, error) {
	return readOnce(ctx, &s.read.identities, stores.Identities)
}

// readOnce keeps the first successful reading. It keeps no failure, since a later caller may have a longer time limit.
func readOnce[T overview.Policies | overview.Identities](ctx context.Context, kept **T, read func(context.Context) (T, error)) (T, error) {
	if *kept == nil {
		value, err := read(ctx)
		if err != nil {
			return value, err
		}
		*kept = &value
	}
	return **kept, nil
}

// plannedRules returns the rules that nodes would get for each policy in the plan, by its ID on the nodes. A deleted one has nil.
func (s *Survey) plannedRules(cluster keys.Cluster, policies *Policies, p catalog.Plan) (map[string]policy.Rules, error) {
	sources, folder := s.keyedSources(), policies.Prefix
	if policies.IsVariables() {
		sources, folder = []ledger.Source{ledger.VariablesSource(cluster, s.adminNamespace)}, cluster.Mirror()+policies.Namespace+"/"
	}
	planned := make(map[string]policy.Rules, len(p.Edits))
	for _, change := range p.Edits {
		var rules policy.Rules
		if change.Verb != catalog.Deleted {
			var err error
			if rules, err = policy.Decode(change.Value); err == nil {
				rules, err = policies.Scope(rules)
			}
			if err != nil {
				return nil, fmt.Errorf("%s: %w", change.Name, err)
			}
		}
		key := folder + change.Name
		reading := slices.DeleteFunc(slices.Clone(sources), func(source ledger.Source) bool { return !source.Covers(key) })
		if len(reading) == 0 && s.nodesRead(key) {
			return nil, fmt.Errorf("the nodes read the key %q, so give it as --policy-key", key)
		} else if len(reading) == 0 {
			// The policy is being copied to a prefix that the nodes do not read yet.
			reading = append(reading, ledger.PrefixSource(folder))
		}
		for _, source := range reading {
			id, _ := source.Identify(store.Entry{Key: key})
			planned[id] = rules
		}
	}
	return planned, nil
}

// nodesRead says whether some node is known to have key as its --policy-key.
func (s *Survey) nodesRead(key string) bool {
	return s.read.fleet != nil && slices.ContainsFunc(s.read.fleet.Reports, func(node report.Node) bool { return node.Sources[report.SourceKey].Prefix == key })
}

// keyedSources are the prefix and the single key, where the flags give them.
func (s *Survey) keyedSources() (sources []ledger.Source) {
	if s.policies.prefix != "" {
		sources = append(sources, ledger.PrefixSource(s.policies.prefix))
	}
	if s.policyKey != "" {
		sources = append(sources, ledger.KeySource(s.policyKey))
	}
	return sources
}
