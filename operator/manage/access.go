package manage

import (
	"context"
	"fmt"
	"math"
	"strings"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/policy/catalog"
)

// accessLines is how many changes of access are printed as text, unless --pairs says otherwise.
const accessLines = 100

// pairsFlag adds --pairs to cmd. The function that it returns says how many changes of access to list.
func pairsFlag(cmd *cobra.Command, output *cli.Output) func() int {
	given := cmd.Flags().Uint32("pairs", 0, fmt.Sprintf("the most pairs of workloads to list that gain or lose access (default: %d, and all with -o json)", accessLines))
	return func() int {
		switch {
		case *given > 0:
			return int(*given)
		case output.JSON():
			return math.MaxInt
		}
		return accessLines
	}
}

// access is what a plan would change between the workloads that run.
type access struct {
	Workloads int `json:"workloads"`
	// Pairs counts the changes, also those that --pairs leaves out.
	Pairs   int               `json:"pairs"`
	Changes []overview.Change `json:"changes"`
	Doubts  []string          `json:"doubts,omitempty"`
}

func (s *Survey) accessAfter(ctx context.Context, policies *Policies, p catalog.Plan, mostListed int) (*access, error) {
	stores, fleet, err := s.Stores(ctx)
	if err != nil {
		return nil, err
	}
	identities, err := stores.Identities(ctx)
	if err != nil {
		return nil, err
	}
	stored, err := s.storedIn(ctx, stores)
	if err != nil {
		return nil, err
	}
	planned, err := s.plannedRules(stores.Cluster, policies, p)
	if err != nil {
		return nil, err
	}
	after := stored.Rules()
	for id, rules := range planned {
		if after[id] = rules; rules == nil {
			delete(after, id)
		}
	}
	comparison, err := overview.Compare(ctx, stored.Rules(), after, identities.Running)
	if err != nil {
		return nil, err
	}
	changes, err := comparison.First(mostListed)
	if err != nil {
		return nil, fmt.Errorf("%w: use --pairs", err)
	}
	return &access{len(identities.Running), comparison.Pairs, changes, stored.Doubts(fleet)}, nil
}

func (a *access) String() string {
	if a == nil {
		return ""
	}
	if len(a.Changes) == 0 {
		return fmt.Sprintf("\nNone of the %d running workloads gains or loses access, but perhaps by CIDR or DNS rules.\n", a.Workloads)
	}
	rows := cli.Table{{"FROM", "TO", "GAINS", "LOSES"}}
	for _, change := range a.Changes {
		rows.Add(change.From, change.To, change.Gained.String(), change.Lost.String())
	}
	var text strings.Builder
	text.WriteString("\n" + rows.String())
	if more := a.Pairs - len(a.Changes); more > 0 {
		fmt.Fprintf(&text, "and %d more pairs: see --pairs, or -o json\n", more)
	}
	return text.String()
}
