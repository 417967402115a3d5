package inspect

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/workload"
)

type groupLabels struct {
	Group    string   `json:"group"`
	Labels   []string `json:"labels"`
	Warnings []string `json:"warnings"`
}

func labelsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "labels JOB.json",
		Short: "Print the labels that a job's allocations get",
		Long: "Print the labels that a job's allocations get, one a line, without a cluster. There is a warning\n" +
			"for each meta entry that is left out, and for each label that no selector can name.",
		Example: "  nomad job run -output shop.nomad.hcl | netreap labels -\n  nomad job inspect shop | netreap labels - --group front",
		Args:    cobra.ExactArgs(1),
	}
	only := cmd.Flags().String("group", "", "the task group (default: each)")
	readOptions, output := labelFlags(cmd), cli.OutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		options, err := readOptions()
		if err != nil {
			return err
		}
		job, err := readJob(cmd, args[0])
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
			if groups[i], err = labelsOf(job, name, options); err != nil {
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

func labelsOf(job workload.Job, group string, options workload.Options) (groupLabels, error) {
	result, err := workload.Labels(job, group, options)
	warnings := append([]string{}, result.LeftOut...)
	for _, key := range result.Filtered {
		warnings = append(warnings, fmt.Sprintf("meta %q is left out: the label filter or --share-run-identity excludes it", key))
	}
	for _, label := range result.Labels {
		if reason := workload.Unselectable(label); reason != "" {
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
