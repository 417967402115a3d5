// Package advice finds the mistakes that show only beside other policies, or beside the jobs. It does no I/O.
package advice

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/judge"
	"github.com/netreap/netreap/pkg/workload"
)

// Workload is a group that is known to exist.
type Workload struct {
	Labels []string
	// Exposure is nil where its ports are not known.
	Exposure *workload.Exposure
	// TaskMeta are the meta keys that its tasks have and the group does not. Ungoverned is the result of workload.Job.Ungoverned.
	TaskMeta   []string
	Ungoverned string
}

// Context is the other policies and the workloads, against which some policies are checked.
type Context struct {
	// Others are the rules of the other policies. It is called at most once, and only if a warning depends on them.
	Others    func() policy.Rules
	Workloads []Workload
}

// On returns the warnings for each of the policies, whose rules are scoped as nodes get them.
func On(policies map[string]policy.Rules, c Context) map[string][]string {
	var own policy.Rules
	for _, name := range slices.Sorted(maps.Keys(policies)) {
		own = append(own, policies[name]...)
	}
	var others policy.Rules
	some := func(holds func(policy.Rule) bool) bool {
		if slices.ContainsFunc(own, holds) {
			return true
		}
		if c.Others != nil {
			others, c.Others = c.Others(), nil
		}
		return slices.ContainsFunc(others, holds)
	}
	warnings, jobs := map[string][]string{}, newJobs(c.Workloads)
	for name, rules := range policies {
		for i, rule := range rules {
			for _, warning := range slices.Concat(loneDenies(rule, some), namesWithoutLookups(rule, some), jobs.advise(rule)) {
				warnings[name] = append(warnings[name], fmt.Sprintf("[%d]: %s", i, warning))
			}
		}
	}
	return warnings
}

type search func(holds func(policy.Rule) bool) bool

type direction struct {
	name           string
	allows, denies []policy.Entry
	closes         *bool
}

func directions(r policy.Rule) [2]direction {
	return [2]direction{{"ingress", r.Ingress, r.IngressDeny, r.EnableDefaultDeny.Ingress}, {"egress", r.Egress, r.EgressDeny, r.EnableDefaultDeny.Egress}}
}

func isAll(e policy.Entry) bool {
	return slices.Contains(slices.Concat(e.FromEntities, e.ToEntities), "all") && len(e.ToPorts)+len(e.ICMPs) == 0
}

// subjects gives the selectors of two rules, if both are for workloads or both for nodes.
func subjects(a, b policy.Rule) (x, y policy.Selector, alike bool) {
	if a.NodeSelector != nil && b.NodeSelector != nil {
		return *a.NodeSelector, *b.NodeSelector, true
	} else if a.EndpointSelector != nil && b.EndpointSelector != nil {
		return *a.EndpointSelector, *b.EndpointSelector, true
	}
	return x, y, false
}

// loneDenies finds a deny that closes a direction which nothing else closes or opens for all its subjects.
func loneDenies(rule policy.Rule, some search) (warnings []string) {
	for i, d := range directions(rule) {
		if len(d.denies) == 0 || len(d.allows) > 0 || d.closes != nil || slices.ContainsFunc(d.denies, isAll) {
			continue
		}
		if !some(func(other policy.Rule) bool {
			theirs := directions(other)[i]
			wider, narrower, alike := subjects(other, rule)
			closes := len(theirs.allows) > 0 && (theirs.closes == nil || *theirs.closes) || len(theirs.denies) > 0 && theirs.closes != nil && *theirs.closes
			return alike && (closes || slices.ContainsFunc(theirs.allows, isAll)) && wider.Covers(narrower)
		}) {
			warnings = append(warnings, fmt.Sprintf("a deny also turns on default-deny, so this drops all %s that no other rule allows: "+
				"add enableDefaultDeny: {%[1]s: false} to drop only what it names, or true if you mean that", d.name))
		}
	}
	return warnings
}

// namesWithoutLookups finds toFQDNs where the agent would never see the look-up.
func namesWithoutLookups(rule policy.Rule, some search) (warnings []string) {
	for _, e := range rule.Egress {
		for _, name := range e.ToFQDNs {
			if len(warnings) == 0 && !some(func(other policy.Rule) bool {
				mine, theirs, alike := subjects(rule, other)
				return alike && slices.ContainsFunc(other.Egress, func(e policy.Entry) bool { return letsLookUp(e, name) }) && mine.Overlaps(theirs)
			}) {
				warnings = append(warnings, fmt.Sprintf("toFQDNs allows nothing for %s, since no DNS rule that lets it be looked up selects the source: "+
					`allow UDP port 53 with rules: {dns: [{matchPattern: "*"}]}`, name.MatchName+name.MatchPattern))
			}
		}
	}
	return warnings
}

func letsLookUp(e policy.Entry, name policy.FQDN) bool {
	return slices.ContainsFunc(e.ToPorts, func(p policy.PortRule) bool {
		byUDP := slices.ContainsFunc(p.Ports, func(port policy.Port) bool { return !strings.EqualFold(port.Protocol, "TCP") })
		return byUDP && p.Rules != nil && slices.ContainsFunc(p.Rules.DNS, func(allowed policy.FQDN) bool {
			// Two patterns may well share names.
			return name.MatchName == "" || judge.NameMatcher(allowed)(strings.ToLower(strings.TrimSuffix(name.MatchName, ".")))
		})
	})
}
