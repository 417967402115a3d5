package inspect

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/cells/api"
	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/operator/manage"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/report"
)

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show this node's endpoints, policies and dependencies, or the whole cluster",
		Long: "Show what the operator on this node enforces. The status is 1 if anything is amiss.\n\n" +
			"--cluster shows all nodes. It asks that operator too, or with --kvstore, or if none answers, reads the stores.",
		Example: "  netreap status\n  netreap status --cluster --kvstore etcd --kvstore-opts etcd.config=etcd.yaml",
		Args:    cobra.NoArgs,
	}
	all := cmd.Flags().Bool("cluster", false, "show all nodes")
	api.Config{APIAddress: api.DefaultAddress}.Flags(cmd.Flags())
	survey, output := manage.SurveyFlags(cmd), cli.OutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		defer survey.Close()
		if *all {
			cluster, err := readCluster(cmd, survey)
			if err != nil {
				return err
			}
			return show(cmd, output, cluster, clusterIsFine(cluster), writeCluster)
		}
		node, err := ask[overview.Node](cmd.Context(), cmd.Flags(), "/v1/status")
		if err != nil {
			return adviseIfAbsent(err)
		}
		return show(cmd, output, node, nodeIsFine(node), writeNode)
	}
	return cmd
}

func readCluster(cmd *cobra.Command, survey *manage.Survey) (overview.Cluster, error) {
	if !slices.ContainsFunc([]string{"kvstore", "kvstore-opts", "cluster-name", "policy-store"}, cmd.Flags().Changed) {
		if cluster, err := ask[overview.Cluster](cmd.Context(), cmd.Flags(), "/v1/cluster"); !errors.Is(err, errNoOperator) {
			return cluster, err
		}
	}
	stores, _, err := survey.Stores(cmd.Context())
	if err != nil {
		return overview.Cluster{}, err
	}
	return stores.ReadWithoutRules(cmd.Context())
}

func troubled(node report.Node) bool {
	return node.Error != "" || node.ProblemCount > 0 || len(node.Holds) > 0
}

func nodeIsFine(node overview.Node) bool {
	return node.Awaited == "" && node.StoreFull == "" && len(node.Unknown) == 0 && !troubled(node.Report) &&
		!slices.ContainsFunc(node.Health, func(h overview.Health) bool { return !h.OK })
}

func clusterIsFine(c overview.Cluster) bool {
	return c.Leader != nil && c.StoreFull == "" && len(c.Leader.Holds)+len(c.Leader.Findings)+len(c.Silent)+len(c.Behind) == 0 && !slices.ContainsFunc(c.Reports, troubled)
}

func writeLeader(p *page, leader *report.Leader) {
	if leader == nil {
		p.line("Leader:      none")
		return
	}
	p.line("Leader:      %s, since %s", leader.Name, leader.Since.Format(time.RFC3339))
	writeHolds(p, leader.Holds)
	for _, finding := range leader.Findings {
		p.line("Finding:     %s", finding)
	}
}

func writeStoreFull(p *page, why string) {
	if why != "" {
		p.line("Finding:     no node can report: %s", why)
	}
}

func writeHolds(p *page, holds []report.Hold) {
	for _, hold := range holds {
		p.line("Held:        the removal of %s; see `netreap confirm --dry-run`", hold.String())
	}
}

func writeFaults(p *page, node report.Node) {
	for _, f := range node.Faults {
		p.line("Fault:       [%s] on %s, %s: %s\n  Fix:       %s", string(f.Kind), node.Name, f.Subject, f.Cause, f.Remedy)
	}
	if more := node.FaultCount - len(node.Faults); more > 0 {
		p.line("Fault:       %d more on %s: see its operator's log", more, node.Name)
	}
}

func writeNode(p *page, node overview.Node) {
	r := node.Report
	p.line("Node:        %s, in cluster %s", cmp.Or(r.Name, "unknown"), cmp.Or(node.Cluster, "unknown"))
	switch {
	case node.Awaited != "":
		p.line("Operator:    %s, waiting for %s", r.Version, node.Awaited)
	case len(r.Faults) > 0:
		p.line("Operator:    %s, not ready: packets may disagree with the policies", r.Version)
	default:
		p.line("Operator:    %s, ready", r.Version)
	}
	writeFaults(p, r)
	if r.Agent != "" {
		p.line("Agent:       Cilium %s, with %d policies by %s", r.Agent, r.Policies, r.Delivery)
	}
	writeLeader(p, node.Leader)
	if !slices.ContainsFunc(r.Faults, func(f report.Fault) bool { return f.Kind == report.FaultStoreFull }) {
		writeStoreFull(p, node.StoreFull)
	}
	writeHolds(p, r.Holds)
	for _, unknown := range node.Unknown {
		p.line("Unknown:     %s", unknown)
	}

	var health, endpoints, policies, problems [][]string
	for _, h := range node.Health {
		state := "ok"
		if !h.OK {
			state = "failing for " + time.Since(h.Since).Round(time.Second).String()
		}
		health = append(health, []string{h.Name, state, h.Message})
	}
	for _, e := range node.Endpoints {
		name, state := e.String(), e.State
		if e.Job == "" {
			name = ""
		}
		if !e.WaitingSince.IsZero() {
			state = "waiting for labels: " + cmp.Or(e.Error, "they are under way")
		}
		endpoints = append(endpoints, []string{fmt.Sprint(e.ID), fmt.Sprintf("%.8s", e.Allocation), name, fmt.Sprint(e.Identity), strings.Join(e.Addresses, " "), state})
	}
	for _, policy := range node.Policies {
		policies = append(policies, []string{policy.Name, fmt.Sprint(policy.Revision)})
	}
	for _, problem := range r.Problems {
		problems = append(problems, []string{problem.Key, fmt.Sprint(problem.Revision), problem.Enforcing, problem.Reason})
	}
	p.table("COMPONENT,HEALTH,MESSAGE", health)
	p.table("ENDPOINT,ALLOCATION,WORKLOAD,IDENTITY,ADDRESS,STATE", endpoints)
	p.table("POLICY,REVISION", policies)
	p.table("REFUSED,REVISION,ENFORCING,REASON", problems)
	if more := r.ProblemCount - len(r.Problems); more > 0 {
		p.line("and %d more: see the operator's log", more)
	}
}

func writeCluster(p *page, c overview.Cluster) {
	p.line("Cluster:     %s, with %d running workloads and %d policies", c.Name, c.Workloads, len(c.Policies))
	p.line("Identities:  %d of %d", c.Identities.Allocated, c.Identities.Capacity)
	writeLeader(p, c.Leader)
	writeStoreFull(p, c.StoreFull)

	var nodes, policies, meta [][]string
	for _, node := range c.Reports {
		writeFaults(p, node)
		state := "up to date"
		switch {
		case len(node.Faults) > 0:
			state = strings.TrimSuffix("faulty; "+node.DeliveryError(), "; ")
		case node.Error != "":
			state = node.Error
		case len(node.Holds) > 0:
			state = "holding removals: see `netreap confirm --dry-run`"
		case slices.Contains(c.Behind, node.Name):
			state = "behind"
		case node.ProblemCount > 0:
			state = fmt.Sprintf("refusing %d", node.ProblemCount)
		}
		nodes = append(nodes, []string{node.Name, node.Version, node.Agent, node.Delivery, fmt.Sprint(node.Policies), state})
	}
	for _, name := range c.Silent {
		nodes = append(nodes, []string{name, "", "", "", "", "not reporting"})
	}
	counted := len(nodes)
	for _, name := range c.Drained {
		nodes = append(nodes, []string{name, "", "", "", "", "drained"})
	}
	for _, policy := range c.Policies {
		note := policy.Fault
		switch {
		case len(policy.Refusals) > 0:
			note = fmt.Sprintf("refused on %s: %s", overview.Some(policy.Refusals[0].Nodes), policy.Refusals[0].Reason)
		case note == "" && policy.Waiting != "":
			note = "not yet on " + policy.Waiting
		case policy.Idle:
			note = "it selects no running workload"
		}
		policies = append(policies, []string{policy.Name, fmt.Sprint(policy.Revision), fmt.Sprint(policy.Selects), fmt.Sprintf("%d/%d", policy.Enforcing, cmp.Or(len(policy.Nodes), counted)), note})
	}
	for _, key := range c.Identities.CostlyMeta {
		meta = append(meta, []string{key.Key, fmt.Sprint(key.Values), fmt.Sprint(key.Extra)})
	}
	p.table("NODE,NETREAP,AGENT,DELIVERY,POLICIES,STATE", nodes)
	p.table("POLICY,REVISION,WORKLOADS,NODES,NOTE", policies)
	p.table("COSTLY META,VALUES,EXTRA IDENTITIES", meta)
}
