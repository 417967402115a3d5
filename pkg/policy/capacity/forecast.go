package capacity

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/report"
)

// WarnPercent is the share of a map past which a change is warned of.
const WarnPercent = 80

// Cluster is the state of the cluster before a change.
type Cluster struct {
	Agent policy.Agent
	// Limit is the size of the agents' maps.
	Limit      int
	Policies   []policy.Record
	Identities []Identity
}

// Tightest returns a Cluster with the smallest map size and the oldest agent
// among the nodes, since a job may be placed on any of them.
func Tightest(nodes []report.Node) Cluster {
	cluster := Cluster{Agent: policy.Newest(), Limit: agent.DefaultPolicyMapSize}
	for i, node := range nodes {
		if size := cmp.Or(max(node.PolicyMapSize, 0), agent.DefaultPolicyMapSize); i == 0 || size < cluster.Limit {
			cluster.Limit = size
		}
		var minor int
		if _, err := fmt.Sscanf(node.Agent, "1.%d", &minor); err == nil {
			cluster.Agent.Minor = min(cluster.Agent.Minor, minor)
		}
	}
	return cluster
}

// Warning is a workload whose map a change would fill, or nearly.
type Warning struct {
	Workload string
	Usage
	Limit int
}

func (w Warning) String() string {
	outcome := ""
	if w.Entries > w.Limit {
		outcome = ", so all its traffic would be dropped"
	}
	return fmt.Sprintf("%s: its rules would need %d entries in a policy map of %d (%d%%)%s%s; %s",
		w.Workload, w.Entries, w.Limit, w.Entries*100/w.Limit, outcome, w.blame(), w.remedy())
}

// Forecast lists, the fullest first, the maps that a step changes and leaves more than
// WarnPercent full. A new rule that selects nothing that runs is tried on a workload made to fit it.
func Forecast(cluster Cluster, step policy.Step) (warnings []Warning) {
	threshold := cluster.Limit * WarnPercent / 100
	c := NewCounter(cluster.Agent, threshold)
	c.SetIdentities(cluster.Identities)
	c.Apply(policy.Step{Set: cluster.Policies})
	undo := c.Apply(step)

	var crowded [][]string
	consider := func(name string, labels []string) {
		if usage := c.Usage(labels); usage.Entries > threshold {
			warnings, crowded = append(warnings, Warning{name, usage, cluster.Limit}), append(crowded, labels)
		}
	}
	for _, identity := range cluster.Identities {
		if !identity.Unused {
			consider(describe(identity.Labels), identity.Labels)
		}
	}
	for _, labels := range c.absentSubjects(step) {
		consider(describe(labels)+", once it runs", labels)
	}

	c.Apply(undo)
	for i, labels := range crowded {
		if c.Usage(labels).Entries == warnings[i].Entries {
			warnings[i].Entries = 0
		}
	}
	warnings = slices.DeleteFunc(warnings, func(w Warning) bool { return w.Entries == 0 })
	slices.SortFunc(warnings, func(a, b Warning) int { return cmp.Or(b.Entries-a.Entries, cmp.Compare(a.Workload, b.Workload)) })
	return slices.Compact(warnings)
}

// absentSubjects makes up labels for each rule in the step that selects no running workload.
func (c *Counter) absentSubjects(step policy.Step) (sets [][]string) {
	peers := c.index()
	runs := func(p peer) bool { return int(p) < len(peers.identities) && !peers.identities[p].Unused }
	for _, record := range step.Set {
		for _, r := range c.rulesOf(c.policies[record.ID]) {
			if slices.ContainsFunc(peers.matching(r.subject), runs) {
				continue
			}
			var labels []string
			for _, t := range r.subject {
				if t.operator == policy.In && len(t.values) > 0 {
					labels = append(labels, t.source+":"+t.key+"="+t.values[0])
				} else if t.operator == policy.Exists {
					labels = append(labels, t.source+":"+t.key)
				}
			}
			sets = append(sets, labels)
		}
	}
	return sets
}
