package offline

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/advice"
	"github.com/netreap/netreap/pkg/policy/jobpolicy"
	"github.com/netreap/netreap/pkg/workload"
)

// Jobs is the flags that say how job files are read, and which labels the operator would give them.
type Jobs struct {
	// Services and Policies are the operator's --services and --job-policies.
	Services bool
	Policies workload.Namespaces

	vars, varFiles, patterns []string
	patternFile              string
	shareRuns                bool
}

// JobFlags adds the flags of a Jobs to cmd.
func JobFlags(cmd *cobra.Command) *Jobs {
	j, flags := &Jobs{}, cmd.Flags()
	flags.StringSliceVar(&j.patterns, "labels", nil, "as on the operator: patterns of the meta that counts for identity")
	flags.StringVar(&j.patternFile, "label-prefix-file", "", "as on the operator: Cilium's file of such patterns")
	flags.BoolVar(&j.shareRuns, "share-run-identity", false, "as on the operator: all runs of a job have one identity")
	flags.BoolVar(&j.Services, "services", false, "as on the operator: a workload has a label for each of its services")
	flags.StringVar((*string)(&j.Policies), "job-policies", "*", "as on the operator: the namespaces whose jobs may have a policy in their meta, or false")
	flags.Lookup("job-policies").NoOptDefVal = "*"
	flags.StringArrayVar(&j.vars, "var", nil, "for a job in HCL, as for nomad: NAME=VALUE")
	flags.StringArrayVar(&j.varFiles, "var-file", nil, "for a job in HCL, as for nomad: a file of variables")
	return j
}

// Options returns the options for deriving labels that the flags give.
func (j *Jobs) Options() (workload.Options, error) {
	filter, err := workload.NewFilter(j.patterns, j.patternFile)
	if err != nil {
		return workload.Options{}, cli.Usagef("%w", err)
	}
	return workload.Options{Filter: filter, ShareRuns: j.shareRuns, Services: j.Services, JobPolicies: j.Policies.On()}, nil
}

// Group is a task group as a node would run it.
type Group struct {
	Job  workload.Job
	Name string
	workload.Result
	// Own is the policy in its meta, if it has one, and Rules are that policy's.
	Own   *jobpolicy.Policy
	Rules policy.Rules
	// Warnings are about that policy.
	Warnings []string
}

// Group derives a group's labels and its own policy. It fails where a node would not start the group.
func (j *Jobs) Group(job workload.Job, name string, agent policy.Agent) (Group, error) {
	g := Group{Job: job, Name: name}
	options, err := j.Options()
	if err != nil {
		return g, err
	}
	g.Result, err = workload.Labels(job.NextRun(), name, options)
	switch _, has, _ := job.OwnPolicy(name); {
	case err != nil || !has:
	case !j.Policies.On():
		g.Warnings = []string{"its meta " + workload.MetaPolicy + " is not enforced, since --job-policies is off"}
	case !j.Policies.Has(job.Namespace):
		err = fmt.Errorf("%w: --job-policies does not name the namespace %q", workload.ErrBadPolicy, job.Namespace)
	default:
		g.Own, g.Warnings, err = jobpolicy.Of(job, name, options, agent)
		for i, warning := range g.Warnings {
			g.Warnings[i] = "meta " + workload.MetaPolicy + ": " + warning
		}
		if g.Own != nil {
			g.Rules, err = policy.Decode(g.Own.Rules)
		}
	}
	if err != nil {
		return g, fmt.Errorf("group %q: %w", name, err)
	}
	return g, nil
}

// TaskMeta has a warning for each meta entry that gives no label, since it is on a task.
func (g Group) TaskMeta() (warnings []string) {
	for _, key := range g.Job.TaskMeta(g.Name) {
		warnings = append(warnings, fmt.Sprintf("meta %q of a task gives no label, since a group's tasks share one address: if policies are to see it, it belongs on the group", key))
	}
	return warnings
}

// Known returns the group in the form that package advice takes.
func (g Group) Known() advice.Workload {
	return advice.Workload{Labels: g.Labels, Exposure: new(g.Job.Exposure(g.Name, nil)), TaskMeta: g.Job.TaskMeta(g.Name), Ungoverned: g.Job.Ungoverned(g.Name)}
}
