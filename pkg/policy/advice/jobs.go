package advice

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/workload"
)

// jobs indexes the known workloads for each mistake that a selector can make about them.
type jobs struct {
	all []Workload
	// byID has each workload under its job's ID. byParent has the runs of a periodic or parameterized job under that job's ID.
	byID, byParent map[string][]Workload
	withTaskMeta   map[string][]Workload
	ungoverned     []Workload
}

func nameOf(w Workload) string {
	return workload.Value(w.Labels, workload.KeyNamespace) + "/" + cmp.Or(workload.Value(w.Labels, workload.KeyParentJob), workload.Value(w.Labels, workload.KeyJob)) + "/" + workload.Value(w.Labels, workload.KeyGroup)
}

func newJobs(all []Workload) jobs {
	j := jobs{all: all, byID: map[string][]Workload{}, byParent: map[string][]Workload{}, withTaskMeta: map[string][]Workload{}}
	for _, w := range all {
		id, parent := workload.Value(w.Labels, workload.KeyJob), workload.Value(w.Labels, workload.KeyParentJob)
		if j.byID[id] = append(j.byID[id], w); parent != "" {
			j.byParent[parent] = append(j.byParent[parent], w)
		}
		for _, key := range w.TaskMeta {
			j.withTaskMeta[key] = append(j.withTaskMeta[key], w)
		}
		if w.Ungoverned != "" {
			j.ungoverned = append(j.ungoverned, w)
		}
	}
	return j
}

func selectorsOf(rule policy.Rule) (selectors []policy.Selector) {
	if rule.EndpointSelector != nil {
		selectors = append(selectors, *rule.EndpointSelector)
	}
	for _, e := range slices.Concat(rule.Ingress, rule.IngressDeny, rule.Egress, rule.EgressDeny) {
		selectors = append(append(selectors, e.FromEndpoints...), e.ToEndpoints...)
	}
	return selectors
}

// JobLabels are the labels of the jobs that the rules name.
func JobLabels(rules policy.Rules) map[string]bool {
	labels := map[string]bool{}
	for _, rule := range rules {
		for _, s := range selectorsOf(rule) {
			for _, term := range s.Terms() {
				for _, value := range term.Values {
					if _, key, _ := strings.Cut(term.Key, ":"); key == workload.KeyJob || key == workload.KeyParentJob {
						labels[workload.SourceNetreap+":"+key+"="+value] = true
					}
				}
			}
		}
	}
	return labels
}

func (j jobs) advise(rule policy.Rule) (warnings []string) {
	if len(j.all) == 0 {
		return nil
	}
	if rule.EndpointSelector != nil {
		warnings = j.missingPorts(rule)
	}
	for _, s := range selectorsOf(rule) {
		for _, warning := range j.adviseOn(s) {
			if !slices.Contains(warnings, warning) {
				warnings = append(warnings, warning)
			}
		}
	}
	return warnings
}

func (j jobs) adviseOn(s policy.Selector) (warnings []string) {
	terms := s.Terms()
	for i, term := range terms {
		// meant says whether the selector's other terms pick one of those.
		rest := policy.Selector{MatchExpressions: slices.Delete(slices.Clone(terms), i, i+1)}
		meant := func(some []Workload) bool {
			return slices.ContainsFunc(some, func(w Workload) bool { return rest.Matches(w.Labels...) })
		}
		_, key, _ := strings.Cut(term.Key, ":")
		for _, value := range term.Values {
			switch {
			case key == workload.KeyJob && meant(j.byParent[value]) && !meant(j.byID[value]):
				warnings = append(warnings, fmt.Sprintf("the job_id %q selects no run of that periodic or parameterized job: use %s:%s", value, workload.SourceNetreap, workload.KeyParentJob))
			case key == workload.KeyParentJob && meant(j.byID[value]) && !meant(j.byParent[value]):
				warnings = append(warnings, fmt.Sprintf("the job %q is neither periodic nor parameterized, so it has no parent_job_id: use %s:%s", value, workload.SourceNetreap, workload.KeyJob))
			}
		}
		if at := slices.IndexFunc(j.withTaskMeta[key], func(w Workload) bool { return rest.Matches(w.Labels...) }); at >= 0 {
			warnings = append(warnings, fmt.Sprintf("%s has the meta %q on a task, which gives no label: it belongs on the group", nameOf(j.withTaskMeta[key][at]), key))
		}
	}
	byName := slices.ContainsFunc(terms, func(term policy.Expression) bool {
		return term.Operator == policy.In && !strings.HasSuffix(term.Key, workload.KeyNamespace)
	})
	for _, w := range j.ungoverned {
		if byName && s.Matches(w.Labels...) {
			warnings = append(warnings, fmt.Sprintf("a selector of %s does nothing for it, since %s", nameOf(w), w.Ungoverned))
		}
	}
	return warnings
}

func (j jobs) missingPorts(rule policy.Rule) (warnings []string) {
	for _, label := range rule.PortLabels() {
		selected := slices.DeleteFunc(slices.Clone(j.all), func(w Workload) bool { return !rule.EndpointSelector.Matches(w.Labels...) })
		if len(selected) > 0 && !slices.ContainsFunc(selected, func(w Workload) bool { return w.Exposure == nil || w.Exposure.HasLabel(label) }) {
			warnings = append(warnings, fmt.Sprintf("no job that it selects, such as %s, has a port with the label %q", nameOf(selected[0]), label))
		}
	}
	return warnings
}
