package manage

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/policy"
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

// nomadTimeout is how long a Nomad that is away can delay the answer.
const nomadTimeout = 15 * time.Second

// access is what a plan would change between the workloads, the nodes and the outside.
type access struct {
	// Workloads counts those that run, and Idle those of jobs that are between runs.
	Workloads int `json:"workloads"`
	Idle      int `json:"idle,omitempty"`
	// Pairs counts the changes, also those that --pairs leaves out.
	Pairs   int               `json:"pairs"`
	Changes []overview.Change `json:"changes"`
	// CutChecks are the health checks that would begin to fail.
	CutChecks []overview.CutCheck `json:"cutChecks,omitempty"`
	Doubts    []string            `json:"doubts,omitempty"`
}

func (s *Survey) accessAfter(ctx context.Context, policies *Policies, p catalog.Plan, mostListed int) (*access, error) {
	stores, fleet, err := s.Stores(ctx)
	if err != nil {
		return nil, err
	}
	identities, err := s.identitiesIn(ctx, stores)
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
	addresses := false
	for id, rules := range planned {
		addresses = addresses || !bytes.Equal(namingAddresses(after[id]).JSON(), namingAddresses(rules).JSON())
		if after[id] = rules; rules == nil {
			delete(after, id)
		}
	}
	layout := overview.NewLayout(fleet)
	doubts := append(stored.Doubts(fleet), layout.Doubts()...)
	if addresses {
		doubts = append(doubts, "the change has CIDR or DNS rules, and what their addresses gain or lose is not listed: ask `netreap explain -f`")
	}
	doubts = append(doubts, stored.Unknown(identities.Running)...)
	idle, err := IdleWorkloads(ctx, fleet, identities.Running)
	if err != nil {
		doubts = append(doubts, "jobs that are between runs are left out: "+err.Error())
	}
	comparison, err := overview.Compare(ctx, stored.Rules(), after, slices.Concat(identities.Running, idle), layout)
	if err != nil {
		return nil, err
	}
	changes, err := comparison.First(mostListed)
	if err != nil {
		return nil, fmt.Errorf("%w: use --pairs", err)
	}
	return &access{len(identities.Running), len(idle), comparison.Pairs, changes, comparison.CutChecks, doubts}, nil
}

// namingAddresses keeps the rules that have a CIDR or a DNS name among their peers.
func namingAddresses(rules policy.Rules) policy.Rules {
	return slices.DeleteFunc(slices.Clone(rules), func(rule policy.Rule) bool {
		return !slices.ContainsFunc(slices.Concat(rule.Ingress, rule.IngressDeny, rule.Egress, rule.EgressDeny), policy.Entry.NamesAddresses)
	})
}

// IdleWorkloads lists the jobs that are between runs. It asks the Nomad that NOMAD_ADDR and NOMAD_TOKEN name.
func IdleWorkloads(ctx context.Context, fleet overview.Fleet, running []overview.Workload) ([]overview.Workload, error) {
	if len(fleet.Reports) == 0 {
		// No job can run yet.
		return nil, nil
	}
	client, err := nomad.NewClient("")
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, nomadTimeout)
	defer cancel()
	return overview.Idle(ctx, client, fleet, running)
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
	for _, check := range a.CutChecks[:min(len(a.CutChecks), accessLines)] {
		fmt.Fprintf(&text, "This cuts %s: %s\n", cli.Text(check.String()), check.Remedy())
	}
	if more := len(a.CutChecks) - accessLines; more > 0 {
		fmt.Fprintf(&text, "and %d more checks: see -o json\n", more)
	}
	return text.String()
}
