package overview

import (
	"context"
	"fmt"
	"slices"

	"github.com/netreap/netreap/pkg/explain"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/jobpolicy"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/workload"
)

// Cluster is all nodes, and how far each policy has got.
type Cluster struct {
	Name string `json:"name"`
	Fleet
	// Behind names the reporting nodes whose policies are not exactly the stored ones.
	Behind     []string   `json:"behind"`
	Policies   []Rollout  `json:"policies"`
	Identities Identities `json:"identities"`
	Workloads  int        `json:"workloads"`
	// StoreFull is set while the kvstore is at its quota, so that the reports may be out of date. It has the remedy.
	StoreFull string `json:"storeFull,omitempty"`
}

// Rollout is a policy with the nodes' verdicts on it.
type Rollout struct {
	Policy
	RuleCount int `json:"rules"`
	// Selects counts the running workloads that it governs. Idle says that it has rules, and they govern nothing.
	Selects int  `json:"selects"`
	Idle    bool `json:"idle,omitempty"`
	// Enforcing counts the nodes that enforce it as written. Waiting names a few that have not got there.
	Enforcing int       `json:"enforcing"`
	Waiting   string    `json:"waiting,omitempty"`
	Refusals  []Refusal `json:"refusals,omitempty"`
}

// Refusal is one reason for which nodes do not enforce a policy as written.
type Refusal struct {
	Reason    string   `json:"reason"`
	Enforcing string   `json:"enforcing"`
	Nodes     []string `json:"nodes"`
}

// Read takes the whole view.
func (s Stores) Read(ctx context.Context) (Cluster, error) { return s.read(ctx, true) }

// ReadWithoutRules is Read, less each policy's Rules, which take most of its memory.
func (s Stores) ReadWithoutRules(ctx context.Context) (Cluster, error) { return s.read(ctx, false) }

func (s Stores) read(ctx context.Context, withRules bool) (cluster Cluster, err error) {
	cluster = Cluster{Name: string(s.Cluster), Behind: []string{}, Policies: []Rollout{}}
	if cluster.Identities, err = s.Identities(ctx); err != nil {
		return cluster, err
	}
	cluster.Workloads = len(cluster.Identities.Running)
	var foreign explain.Subjects
	for _, set := range append(cluster.Identities.foreign, []string{workload.LabelInit}, []string{"reserved:health"}) {
		foreign.Add(set)
	}
	running, others := subjectsOf(cluster.Identities.Running), foreign.Indexed()
	// forNodes has the host rules of the policies that select no workload, and only some nodes.
	forNodes := map[string]policy.Rules{}
	policies, err := s.eachPolicy(ctx, func(one Policy) error {
		r := Rollout{Policy: one, RuleCount: len(one.Rules)}
		selected, err := running.SelectedBy(one.Rules)
		if r.Selects = len(selected); err == nil && r.Selects == 0 {
			selected, err = others.SelectedBy(one.Rules)
		}
		if err != nil {
			return fmt.Errorf("policy %q: %w", one.Name, err)
		}
		r.Idle = len(selected) == 0 && len(one.Rules) > 0 && !slices.ContainsFunc(one.Rules, func(rule policy.Rule) bool { return rule.NodeSelector != nil })
		if host, workloads := one.Rules.SplitHost(); len(selected) == 0 && len(host.NodeKeys()) > 0 {
			forNodes[one.Name] = host
		} else if r.Idle && one.Source == jobpolicy.Source && len(workloads) > 0 {
			// It is there only while its allocations come or go.
			r.Idle = false
		}
		if !withRules {
			r.Rules = nil
		}
		cluster.Policies = append(cluster.Policies, r)
		return nil
	})
	if err != nil {
		return cluster, err
	}
	if cluster.Fleet, err = s.Fleet(ctx); err != nil {
		return cluster, err
	}
	if full := store.CheckRoom(ctx, s.KV); full != nil {
		cluster.StoreFull = full.Error()
	}
	for _, node := range cluster.Reports {
		if !policies.Current(node) {
			cluster.Behind = append(cluster.Behind, node.Name)
		}
	}
	slices.SortFunc(cluster.Policies, func(a, b Rollout) int { return byName(a.Policy, b.Policy) })
	for i, r := range cluster.Policies {
		if host, some := forNodes[r.Name]; some {
			r.Idle = !slices.ContainsFunc(cluster.Reports, func(node report.Node) bool {
				return node.Labels == nil || slices.ContainsFunc(host, func(rule policy.Rule) bool {
					return rule.NodeSelector.Matches(append(slices.Clip(node.Labels), policy.LabelHost)...)
				})
			})
		}
		cluster.Policies[i] = rollout(policies, r, cluster.Fleet)
	}
	return cluster, nil
}

// rollout adds the nodes' verdicts.
func rollout(policies Policies, r Rollout, fleet Fleet) Rollout {
	one, waiting := r.Policy, slices.Clone(fleet.Silent)
	if one.Source == jobpolicy.Source {
		for _, node := range fleet.Reports {
			if node.Error == "" && slices.Contains(one.Nodes, node.Name) {
				r.Enforcing++
			}
		}
		return r
	}
	source := policies.sources[one.Source]
	_, held := source.Holding(one.Key)
	for _, node := range fleet.Reports {
		listed := slices.IndexFunc(node.Problems, func(p report.Problem) bool { return p.Key == one.Key && p.Source == one.Source })
		switch {
		case held || source.Lag(node) != "" || node.Error != "":
			waiting = append(waiting, node.Name)
		case listed >= 0:
			r.refuse(node.Name, node.Problems[listed].Reason, node.Problems[listed].Enforcing)
		case one.Fault != "":
			// A report has room for only a few problems.
			r.refuse(node.Name, one.Fault, "what its log says")
		default:
			r.Enforcing++
		}
	}
	r.Waiting = Some(waiting)
	return r
}

func (r *Rollout) refuse(node, reason, enforcing string) {
	i := slices.IndexFunc(r.Refusals, func(other Refusal) bool { return other.Reason == reason && other.Enforcing == enforcing })
	if i < 0 {
		i, r.Refusals = len(r.Refusals), append(r.Refusals, Refusal{Reason: reason, Enforcing: enforcing})
	}
	r.Refusals[i].Nodes = append(r.Refusals[i].Nodes, node)
}
