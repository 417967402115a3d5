// Package jobpolicy makes a policy of the rules in a job's meta.
//
// Such rules select a label that only the allocations with that very text have. So a canary has its own, and no job can reach another's.
package jobpolicy

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/workload"
)

const (
	// MostBytes limits the size of the text in a job's meta. The rules made of it may be four times as large.
	MostBytes = 64 << 10
	// NamePrefix starts the name that commands print, and IDPrefix the ID on a node. No stored policy has such an ID.
	NamePrefix = "job:"
	IDPrefix   = "store:netreap-job/"
	// Source is shown for a job's policy where a stored policy shows the name of its source.
	Source = "job"
)

// Policy is one version of a task group's own policy. Its JSON is a stored format.
type Policy struct {
	// Group is "namespace/job/group". For a run of a periodic or parameterized job, it names the parent job.
	Group string          `json:"group"`
	Hash  string          `json:"hash"`
	Rules json.RawMessage `json:"rules"`
}

// Name returns the name that commands print, such as "job:shop/web/main@1a2b3c4d".
func (p Policy) Name() string { return fmt.Sprintf("%s%s@%.8s", NamePrefix, p.Group, p.Hash) }

// Record is the policy as a sink takes it.
func (p Policy) Record() policy.Record {
	return policy.Record{ID: IDPrefix + p.Hash + "/" + strings.ReplaceAll(url.PathEscape(p.Group), "%2F", "/"), Rules: p.Rules}
}

// FromRecord is the inverse of Policy.Record. It returns false for a record that is not a job's.
func FromRecord(r policy.Record) (Policy, bool) {
	rest, found := strings.CutPrefix(r.ID, IDPrefix)
	hash, group, _ := strings.Cut(rest, "/")
	group, _ = url.PathUnescape(group) // Record escaped it.
	return Policy{group, hash, r.Rules}, found
}

func subject(hash string) policy.Selector {
	return policy.Selector{MatchLabels: map[string]string{workload.SourceNetreap + ":" + workload.KeyPolicy: hash}}
}

// Closed returns a policy that denies all traffic of a workload. It stands in
// for the workload's own policy while that cannot be read.
func Closed(labels []string) Policy {
	job, group := workload.JobOf(labels)
	hash, all := workload.PolicyHash(labels), []policy.Entity{"all"}
	rule := policy.Rule{EndpointSelector: new(subject(hash)), IngressDeny: []policy.Entry{{FromEntities: all}}, EgressDeny: []policy.Entry{{ToEntities: all}}}
	return Policy{job + "/" + group, hash, policy.Rules{rule}.JSON()}
}

// Of reads a group's policy, and returns nil if it has none. options must be those with
// which the group is labelled. Its errors wrap workload.ErrBadPolicy.
func Of(job workload.Job, group string, options workload.Options, agent policy.Agent) (p *Policy, warnings []string, err error) {
	own, has, err := job.OwnPolicy(group)
	if err != nil || !has {
		return nil, nil, err
	}
	rules, warnings, err := read(job, group, own, options, agent)
	if err != nil {
		return nil, warnings, fmt.Errorf("%w: %w", workload.ErrBadPolicy, err)
	}
	for i, rule := range rules {
		rules[i].EndpointSelector = new(subject(own.Hash))
		rules[i].EndpointSelector.MatchExpressions = rule.EndpointSelector.Terms()
	}
	p = &Policy{job.Namespace + "/" + cmp.Or(job.ParentID, job.ID) + "/" + group, own.Hash, rules.JSON()}
	if len(p.Rules) > 4*MostBytes {
		return nil, warnings, fmt.Errorf("%w: with its aliases expanded it has over %d KiB", workload.ErrBadPolicy, 4*MostBytes>>10)
	}
	return p, warnings, nil
}

func read(job workload.Job, group string, own workload.OwnPolicy, options workload.Options, agent policy.Agent) (policy.Rules, []string, error) {
	if why := job.Ungoverned(group); why != "" {
		return nil, nil, fmt.Errorf("it would not govern the group, since %s", why)
	}
	if len(own.Text) > MostBytes {
		return nil, nil, fmt.Errorf("it has %d bytes, and may have %d", len(own.Text), MostBytes)
	}
	parsed, err := policy.Reading{Scope: job.Namespace, Subjectless: true}.Parse([]byte(own.Text))
	var rules policy.Rules
	if err == nil {
		rules, err = parsed.Rules.Scope(job.Namespace)
	}
	if err == nil {
		err = rules.Check(agent)
	}
	if err != nil {
		return nil, parsed.Warnings, err
	}
	// A rule that is meant for another job, or whose selector is misspelt, would leave this one open.
	for i, rule := range rules {
		if !slices.ContainsFunc(job.TaskGroups, func(g workload.Group) bool {
			result, _ := workload.Labels(job.NextRun(), g.Name, options) // With no labels, it is not selected.
			return (own.OfJob || g.Name == group) && rule.EndpointSelector.Matches(result.Labels...)
		}) {
			return nil, parsed.Warnings, fmt.Errorf("[%d]: the rule can govern only its own job or group, which its endpointSelector or namespace does not select: leave those out", i)
		}
		for _, label := range rule.PortLabels() {
			if !slices.ContainsFunc(job.TaskGroups, func(g workload.Group) bool {
				return (own.OfJob || g.Name == group) && job.Exposure(g.Name, nil).HasLabel(label)
			}) {
				return nil, parsed.Warnings, fmt.Errorf("[%d]: no port block has the label %q", i, label)
			}
		}
	}
	return rules, parsed.Warnings, nil
}
