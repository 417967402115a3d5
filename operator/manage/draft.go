package manage

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/flow"
	"github.com/netreap/netreap/pkg/flow/draft"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/report"
)

func draftCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "draft DIR",
		Short: "Write the least policies that allow the recorded connections",
		Long: "Write DIR/NAMESPACE/JOB.yaml for each job: a policy that closes it, and allows what it was seen to use.\n" +
			"It leaves out scans, what was dropped, and what the stored policies allow already. It stores nothing.\n" +
			"It asks the Nomad at NOMAD_ADDR for the jobs that are between runs.",
		Example: "  netreap policy draft --namespace shop policies/\n  netreap policy apply --safe --watch 2m policies/",
		Args:    cli.Args(cobra.ExactArgs(1)),
	}
	s, output := SurveyFlags(cmd), cli.OutputFlag(cmd)
	chosen := choiceFlags(cmd, s.Connection)
	force := cmd.Flags().Bool("force", false, "replace the files in DIR that differ")
	cmd.RunE = s.run(func(cmd *cobra.Command, args []string) error {
		if err := chosen.settle(); err != nil {
			return err
		}
		result, coverage, err := s.draft(cmd, chosen)
		if err != nil {
			return err
		}
		if err := writeDrafts(args[0], result.Files, *force); err != nil {
			return err
		}
		if !output.JSON() {
			warn(cmd, "flows", coverage.Holes(coverage.Since)...)
			for _, note := range result.Notes {
				warn(cmd, note.Subject, note.Text)
			}
		}
		return cli.Show(cmd, output, struct {
			flow.Coverage
			draft.Result
		}{coverage, result}, draftText(args[0], result)+watched(coverage)+"\n")
	})
	return cmd
}

func (s *Survey) draft(cmd *cobra.Command, chosen *choice) (result draft.Result, coverage flow.Coverage, err error) {
	ctx := cmd.Context()
	r, err := s.recorded(ctx)
	if err != nil {
		return result, coverage, err
	}
	if r.coverage.Since.IsZero() {
		warn(cmd, "flows", r.coverage.Holes(r.coverage.Since)...)
		return result, coverage, errNoRecords
	}
	var unasked error
	err = s.site(ctx, r, func(running []overview.Workload) (idle []overview.Workload) {
		idle, unasked = IdleWorkloads(ctx, r.fleet, running)
		return idle
	})
	if err != nil {
		return result, coverage, err
	}
	policies, err := s.Policies(ctx)
	if err != nil {
		return result, coverage, err
	}
	stored, err := policies.All(ctx)
	if err != nil {
		return result, coverage, err
	}
	options := draft.Options{Only: chosen.picks, Since: r.coverage.Since, Names: len(r.fleet.Reports) > 0, Ranges: true}
	options.Stored = func(name string) (policy.Rules, error) {
		if entry, exists := stored[name]; exists {
			parsed, err := policy.Parse(entry.Value)
			return parsed.Rules, err
		}
		return nil, nil
	}
	for _, node := range r.fleet.Reports {
		said := cmp.Or(node.Flows, &report.Recording{})
		options.Names, options.DNSPort = options.Names && said.Names, max(options.DNSPort, said.DNSPort)
		options.Ranges = options.Ranges && !strings.HasPrefix(node.Agent, "1.15.")
	}
	result, err = draft.Make(r.site.Under(r.stored.Rules()), options)
	if err == nil && len(result.Files)+len(result.Unchanged)+len(result.NotRun)+len(result.Notes) == 0 {
		err = errors.New("no such job has run on Cilium's network: see `netreap flows`")
	}
	for _, doubt := range r.stored.Doubts(r.fleet) {
		result.Notes = append(result.Notes, draft.Note{Subject: "policies", Text: doubt})
	}
	if unasked != nil {
		result.Notes = append(result.Notes, draft.Note{Subject: "Nomad", Text: "cannot tell which periodic jobs have not run: " + unasked.Error()})
	}
	return result, r.coverage, err
}

func draftPath(dir string, f draft.File) string {
	return filepath.Join(dir, filepath.FromSlash(f.Name)+".yaml")
}

// writeDrafts writes the files that are new or differ. Without force, it writes none if one would replace a file that differs.
func writeDrafts(dir string, files []draft.File, force bool) error {
	var differing []string
	files = slices.DeleteFunc(slices.Clone(files), func(f draft.File) bool {
		old, err := os.ReadFile(draftPath(dir, f))
		same := err == nil && bytes.Equal(old, f.Text)
		if err == nil && !same {
			differing = append(differing, draftPath(dir, f))
		}
		return same
	})
	if len(differing) > 0 && !force {
		return fmt.Errorf("nothing was written, since that would replace %s: choose another folder, or give --force", cli.Text(overview.Some(differing)))
	}
	err := os.MkdirAll(dir, 0o755)
	for _, f := range files {
		if path := draftPath(dir, f); err == nil {
			err = errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, f.Text, 0o644))
		}
	}
	return err
}

func draftText(dir string, result draft.Result) string {
	var text strings.Builder
	var rows cli.Table
	for _, f := range result.Files {
		rows.Add("wrote "+draftPath(dir, f), fmt.Sprintf("allows: %d", f.Allows))
	}
	text.WriteString(rows.String())
	if len(result.Unchanged) > 0 {
		fmt.Fprintf(&text, "Closed already, so there is no file: %s\n", cli.Text(overview.Some(result.Unchanged)))
	}
	for _, name := range result.NotRun {
		fmt.Fprintf(&text, "%s has not run in that time, so it has no file and no other allows it: run it once, and draft again.\n", cli.Text(name))
	}
	return text.String()
}
