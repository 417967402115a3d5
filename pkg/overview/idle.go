package overview

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/jobpolicy"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/workload"
)

// Idle lists the workloads that Nomad may start with no new version of their job, such as the next run of a periodic one.
func Idle(ctx context.Context, client *nomad.Client, fleet Fleet, running []Workload) (idle []Workload, err error) {
	var labelling report.Labelling
	for i, node := range fleet.Reports {
		if i > 0 && (node.Labelling.ShareRuns != labelling.ShareRuns || node.Labelling.Services != labelling.Services || !slices.Equal(node.Labelling.Patterns, labelling.Patterns)) {
			return nil, errors.New("the nodes differ in --labels, --services or --share-run-identity")
		}
		if labelling = node.Labelling; labelling.File {
			return nil, fmt.Errorf("their labels depend on a --label-prefix-file on %s", node.Name)
		}
	}
	options := workload.Options{ShareRuns: labelling.ShareRuns, Services: labelling.Services, JobPolicies: labelling.JobPolicies.On()}
	if options.Filter, err = workload.NewFilter(labelling.Patterns, ""); err != nil {
		return nil, err
	}
	runs := map[Name]bool{}
	for _, w := range running {
		runs[Name{Namespace: w.Namespace, Job: w.Job}] = true
	}
	jobs, err := client.IdleJobs(ctx, func(namespace, id string) bool { return runs[Name{Namespace: namespace, Job: id}] })
	if err != nil {
		return nil, err
	}
	for _, job := range jobs {
		for _, group := range job.TaskGroups {
			// A group whose meta is too large gets no labels, and so no access.
			if result, err := workload.Labels(job.NextRun(), group.Name, options); err == nil && job.UsesCNI(group.Name) {
				w := Planned(job, group.Name, result.Labels)
				if w.Idle = true; options.JobPolicies {
					w.Own, _, err = jobpolicy.Of(job, group.Name, options, policy.Newest())
				}
				// One whose own policy is bad does not start.
				if err == nil {
					idle = append(idle, w)
				}
			}
		}
	}
	slices.SortFunc(idle, byWorkloadName)
	return idle, nil
}
