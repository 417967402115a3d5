// What nodes enforce can differ from what is stored. Doubts words that for a reader. Unsure
// says when no verdict at all can be trusted, and Doubtful when those of one workload cannot.

package overview

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/netreap/netreap/pkg/policy/progress"
	"github.com/netreap/netreap/pkg/report"
)

// Current says whether a node has read exactly these policies. It may have refused some.
func (p Policies) Current(node report.Node) bool {
	for name, theirs := range node.Sources {
		if _, read := p.sources[name]; !read && !progress.IsEmpty(theirs) {
			return false
		}
	}
	for name, ours := range p.sources {
		theirs, reads := node.Sources[name]
		irrelevant := progress.IsEmpty(ours.Source) && !ours.Incomplete && (!reads || progress.IsEmpty(theirs) && theirs.Prefix != ours.Prefix)
		if !irrelevant && ours.Lag(node) != "" {
			return false
		}
	}
	return len(node.Sources) > 0
}

// Doubts says how what nodes enforce may differ from what is stored.
func (p Policies) Doubts(fleet Fleet) []string {
	var doubts, differing []string
	for _, prefix := range p.Unread {
		doubts = append(doubts, fmt.Sprintf("the credentials may not read %s, so its policies are left out", prefix))
	}
	for _, one := range p.List {
		if one.Earlier {
			doubts = append(doubts, fmt.Sprintf("policy %q is not good as stored, so the earlier version that the nodes enforce counts: %s", one.Name, one.Fault))
		} else if one.Fault != "" {
			doubts = append(doubts, fmt.Sprintf("policy %q is not good as stored, so nodes may enforce an earlier version: %s", one.Name, one.Fault))
		}
	}
	for _, node := range fleet.Reports {
		refuses := node.ProblemCount > 0 && len(doubts) == len(p.Unread)
		if refuses || !p.Current(node) {
			differing = append(differing, node.Name)
		}
	}
	if len(differing) > 0 {
		doubts = append(doubts, fmt.Sprintf("these are not just the policies enforced on %s: see `netreap policy status`, and check --policy-store and --policies-prefix", Some(differing)))
	}
	for _, unfinished := range p.unfinished {
		doubts = append(doubts, unfinished.String())
	}
	return doubts
}

// Unsure says why nodes may enforce rules that are not among these, or is empty.
func (p Policies) Unsure(fleet Fleet) string {
	if at := slices.IndexFunc(p.List, func(one Policy) bool { return one.Unsure }); at >= 0 {
		return fmt.Sprintf("policy %q is not good as stored, and the nodes do not all say that they enforce the same in its place", p.List[at].Name)
	}
	for _, node := range fleet.Reports {
		if len(node.Holds) > 0 {
			return node.Name + " still enforces rules that are no longer stored, since it holds their removal"
		}
	}
	switch {
	case len(p.unfinished) > 0:
		return "a change is unfinished, so the nodes keep earlier versions of its policies"
	case len(p.Unread) > 0:
		return "the credentials may not read " + p.Unread[0]
	}
	return ""
}

// Doubtful says, for each workload, why its packets may fare otherwise than these policies say, or is empty.
func (p Policies) Doubtful(workloads []Workload, layout *Layout, fleet Fleet) []string {
	faulty := map[string]bool{}
	for _, one := range p.List {
		faulty[one.Key] = one.Fault != ""
	}
	byNode := map[string]string{}
	for _, node := range fleet.Reports {
		if !p.Current(node) {
			byNode[node.Name] = node.Name + " has not confirmed the stored policies"
		} else if slices.ContainsFunc(node.Problems, func(problem report.Problem) bool { return !faulty[problem.Key] }) {
			byNode[node.Name] = node.Name + " refuses a policy that is counted here"
		}
	}
	reasons := make([]string, len(workloads))
	for i, w := range workloads {
		if p.Lacks(w) {
			reasons[i] = "no node has published the policy in its meta"
		}
		for _, place := range layout.byIdentity[w.Identity] {
			reasons[i] = cmp.Or(place.Node.Unknown, byNode[place.Node.Name], reasons[i])
			if place.Audit || place.Node.Audit || place.Node.Enforcement == report.EnforceNever {
				reasons[i] = "it is set to drop nothing on " + place.Node.Name
			} else if place.Bypass != "" {
				reasons[i] = "no policy for workloads governs all of it: " + place.Bypass
			} else if place.Unread {
				reasons[i] = "the operator on " + place.Node.Name + " has yet to read it from Nomad"
			} else if place.Isolated {
				reasons[i] = "it is closed on " + place.Node.Name + ", since its policy map is full"
			}
		}
	}
	return reasons
}

// NodesDoubtful says why the workloads' policies alone may not decide their connections with nodes, or is empty.
// rulesNameNodes says that some rule may select nodes by their labels.
func (l *Layout) NodesDoubtful(rulesNameNodes bool) string {
	for _, node := range l.Nodes {
		switch {
		case node.HostFirewall && (rulesNameNodes || node.Enforcement == report.EnforceAlways):
			return "the host firewall has a say: ask about one node, as node:" + node.Name
		case node.CIDRsMatchNodes:
			return "CIDR rules may apply to nodes, by the agent's settings on " + node.Name
		}
	}
	return ""
}
