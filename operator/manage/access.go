package manage

import (
	"context"
	"fmt"
	"strings"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/ledger"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/catalog"
	"github.com/netreap/netreap/pkg/store"
)

// accessLines is how many changes of access are printed as text.
const accessLines = 100

// access is what a plan would change between the workloads that run.
type access struct {
	Workloads int               `json:"workloads"`
	Changes   []overview.Change `json:"changes"`
	Doubts    []string          `json:"doubts,omitempty"`
}

func (s *Survey) accessAfter(ctx context.Context, policies *Policies, p catalog.Plan) (*access, error) {
	stores, fleet, err := s.Stores(ctx)
	if err != nil {
		return nil, err
	}
	identities, err := stores.Identities(ctx)
	if err != nil {
		return nil, err
	}
	stored, err := stores.Policies(ctx)
	if err != nil {
		return nil, err
	}
	source, folder := ledger.PrefixSource(policies.Prefix), policies.Prefix
	if policies.IsVariables() {
		source, folder = ledger.VariablesSource(stores.Cluster, s.adminNamespace), stores.Cluster.Mirror()+policies.Namespace+"/"
	}
	after := stored.Rules()
	for _, change := range p.Edits {
		name, _ := source.Identify(store.Entry{Key: folder + change.Name})
		if delete(after, name); change.Verb == catalog.Deleted {
			continue
		}
		rules, err := policy.Decode(change.Value)
		if err == nil {
			after[name], err = policies.Scope(rules)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", change.Name, err)
		}
	}
	changes, err := overview.Changes(ctx, stored.Rules(), after, identities.Running)
	if err != nil {
		return nil, err
	}
	return &access{len(identities.Running), changes, stored.Doubts(fleet)}, nil
}

func (a *access) String() string {
	if a == nil {
		return ""
	}
	if len(a.Changes) == 0 {
		return fmt.Sprintf("\nNone of the %d running workloads gains or loses access, but perhaps by CIDR or DNS rules.\n", a.Workloads)
	}
	rows := cli.Table{{"FROM", "TO", "GAINS", "LOSES"}}
	for _, change := range a.Changes[:min(len(a.Changes), accessLines)] {
		rows.Add(change.From, change.To, change.Gained.String(), change.Lost.String())
	}
	var text strings.Builder
	text.WriteString("\n" + rows.String())
	if more := len(a.Changes) - accessLines; more > 0 {
		fmt.Fprintf(&text, "and %d more pairs: see -o json\n", more)
	}
	return text.String()
}
