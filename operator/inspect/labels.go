package inspect

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/operator/offline"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/workload"
)

type groupLabels struct {
	Group    string   `json:"group"`
	Labels   []string `json:"labels"`
	Warnings []string `json:"warnings"`
}

func labelsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "labels JOBFILE",
		Short: "Print the labels that a job's allocations get",
		Long: "Print the labels that a job's allocations get, one a line, without a cluster. There is a warning\n" +
			"for each meta entry that is left out, for each label that no selector can name, and for a group\n" +
			"that no policy would govern. For a periodic or parameterized job, they are those of a run.",
		Example: "  netreap labels shop.nomad.hcl\n  nomad job inspect shop | netreap labels - --group front",
		Args:    cobra.ExactArgs(1),
	}
	only := cmd.Flags().String("group", "", "the task group (default: each)")
	jobs, output := offline.JobFlags(cmd), cli.OutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if _, err := jobs.Options(); err != nil {
			return err
		}
		job, err := jobs.Read(cmd, args[0])
		if err != nil {
			return err
		}
		var names []string
		for _, group := range job.TaskGroups {
			names = append(names, group.Name)
		}
		if *only != "" && !slices.Contains(names, *only) {
			return fmt.Errorf("job %q has no group %q, only %q", job.ID, *only, names)
		} else if *only != "" {
			names = []string{*only}
		}
		groups := make([]groupLabels, len(names))
		for i, name := range names {
			if groups[i], err = labelsOf(jobs, job, name); err != nil {
				return err
			}
			for _, warning := range groups[i].Warnings {
				warn(cmd, fmt.Sprintf("group %q: %s", name, warning))
			}
		}
		return show(cmd, output, groups, true, writeLabels)
	}
	return cmd
}

func labelsOf(jobs *offline.Jobs, job workload.Job, group string) (groupLabels, error) {
	result, err := jobs.Group(job, group, policy.Newest())
	warnings := append([]string{}, slices.Concat(result.LeftOut, result.TaskMeta(), result.Warnings)...)
	if why := job.Ungoverned(group); why != "" {
		warnings = append(warnings, "no policy for workloads governs it, since "+why)
	}
	for _, key := range result.Filtered {
		warnings = append(warnings, fmt.Sprintf("meta %q is left out: the label filter or --share-run-identity excludes it", key))
	}
	for _, label := range result.Labels {
		switch reason := workload.Unselectable(label); {
		case reason == "":
		case job.NextRun().ParentID != "" && strings.HasPrefix(label, workload.SourceNetreap+":"+workload.KeyJob+"="):
			warnings = append(warnings, fmt.Sprintf("no selector can name the label %q, which differs for each run: select by %s:%s", label, workload.SourceNetreap, workload.KeyParentJob))
		default:
			warnings = append(warnings, fmt.Sprintf("no selector can name the label %q: %s", label, reason))
		}
	}
	return groupLabels{group, result.Labels, warnings}, err
}

func writeLabels(p *page, groups []groupLabels) {
	for i, group := range groups {
		if i > 0 {
			p.line("")
		}
		for _, label := range group.Labels {
			p.line("%s", label)
		}
	}
}
