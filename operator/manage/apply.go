package manage

import (
	"context"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/operator/offline"
	"github.com/netreap/netreap/pkg/history"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/catalog"
	"github.com/netreap/netreap/pkg/policy/change"
)

// input is the flags that say which files apply and diff read.
type input struct {
	paths []string
	name  string
	prune bool
	agent func() (policy.Agent, error)
}

func inputFlags(cmd *cobra.Command) *input {
	in, flags := &input{agent: offline.AgentFlags(cmd)}, cmd.Flags()
	flags.StringArrayVarP(&in.paths, "file", "f", nil, "a file or folder, the same as an argument")
	flags.StringVar(&in.name, "name", "", "the policy's name, for one file (default: the file's, less its extension)")
	flags.BoolVar(&in.prune, "prune", false, "delete the stored policies that are not among the files")
	return in
}

// plan validates every file before it reads the store.
func (in *input) plan(cmd *cobra.Command, c *Survey, args []string) (*Policies, catalog.Plan, error) {
	files, err := offline.PolicyFiles(slices.Concat(in.paths, args), in.name)
	if err != nil {
		return nil, catalog.Plan{}, err
	}
	agent, err := in.agent()
	if err != nil {
		return nil, catalog.Plan{}, err
	}
	policies, files, err := in.open(cmd.Context(), c.Connection, files)
	if err != nil {
		return nil, catalog.Plan{}, err
	}
	wanted, scoped, found := map[string][]byte{}, map[string]policy.Rules{}, findings{cmd: cmd}
	var scope string
	if policies.Scoped {
		scope = policies.Namespace
	}
	read, err := parseFiles(cmd, files, scope, agent)
	if err != nil {
		return nil, catalog.Plan{}, err
	}
	for _, f := range read {
		if warn(cmd, files[f.name], f.Warnings...); f.fault == nil {
			wanted[f.name], scoped[f.name] = f.Rules.JSON(), f.scoped
			f.fault = policies.Admit(f.name, wanted[f.name], f.Rules)
		}
		if f.fault != nil {
			found.Refuse(files[f.name], f.fault)
		}
	}
	if found.refused > 0 {
		return nil, catalog.Plan{}, catalog.Unusable(found.refused)
	}
	p, err := policies.PlanApply(cmd.Context(), wanted, in.prune)
	if err == nil {
		advice := c.advise(cmd.Context(), policies, p, scoped)
		for _, name := range slices.Sorted(maps.Keys(advice)) {
			warn(cmd, files[name], advice[name]...)
		}
	}
	return policies, p, err
}

type parsedFile struct {
	name string
	policy.Parsed
	scoped policy.Rules
	fault  error
}

// parseFiles uses all cores, and sorts the files by name. It fails only if one cannot be read.
func parseFiles(cmd *cobra.Command, files map[string]string, scope string, agent policy.Agent) ([]parsedFile, error) {
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	all := make([]parsedFile, len(files))
	for i, name := range slices.Sorted(maps.Keys(files)) {
		group.Go(func() error {
			data, err := offline.ReadFile(cmd, files[name])
			f := &all[i]
			f.name = name
			f.Parsed, f.scoped, f.fault = offline.Parse(data, scope, agent)
			return err
		})
	}
	return all, group.Wait()
}

// open opens the policy store. A --name such as "nomad:shop/lockdown" picks the store itself, and files then gets the bare name.
func (in *input) open(ctx context.Context, c *Connection, files map[string]string) (*Policies, map[string]string, error) {
	if in.name == "" || in.prune {
		policies, err := c.Policies(ctx)
		return policies, files, err
	}
	policies, names, err := c.holderOf(ctx, in.name)
	if err != nil {
		return nil, nil, err
	}
	return policies, map[string]string{names[0]: files[in.name]}, nil
}

func applyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply FILE|FOLDER...",
		Short: "Validate policies, and store those that differ",
		Long: "Validate policies, and store those that differ. A policy is named after its file,\n" +
			"or its path within the folder, less the extension. Nothing is written unless all are valid.",
		Example: "  netreap policy apply --prune --wait policies/\n  netreap policy apply --safe --watch 2m -m \"close the shop\" policies/",
	}
	w, in := writingFlags(cmd, history.Apply), inputFlags(cmd)
	cmd.RunE = w.run(func(cmd *cobra.Command, args []string) error {
		policies, p, err := in.plan(cmd, w.survey(), args)
		if err != nil {
			return err
		}
		return w.carryOut(cmd, policies, p)
	})
	return cmd
}

func diffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "diff FILE|FOLDER...",
		Short:   "Show what apply would change; the status is 1 if it would change anything",
		Long:    "Show what apply would change, which jobs and nodes would gain or lose access, and which health\nchecks and recorded connections would be cut. It asks the Nomad at NOMAD_ADDR for the jobs that are\nbetween runs. The status is 1 if it would change anything.",
		Example: "  netreap policy diff --prune policies/",
	}
	c, in, output := SurveyFlags(cmd), inputFlags(cmd), cli.OutputFlag(cmd)
	mostPairs := pairsFlag(cmd, output)
	cmd.RunE = c.run(func(cmd *cobra.Command, args []string) error {
		policies, p, err := in.plan(cmd, c, args)
		if err != nil {
			return err
		}
		result, err := (&writing{dryRun: true, showDiff: true}).outcomeOf(p)
		if err != nil {
			return err
		}
		if result.Unfinished, err = policies.Unfinished(cmd.Context()); err != nil {
			return err
		}
		warnUnfinished(cmd, policies, result.Unfinished)
		c.warnOfLockout(cmd, policies, p)
		c.warnOfFullMaps(cmd, policies, p)
		// Even with nothing to write, apply would make the nodes take what an unfinished change holds back.
		differs := len(p.Edits) > 0 || slices.ContainsFunc(result.Unfinished, p.IsHeldBy)
		var text strings.Builder
		for _, e := range result.Changes {
			if text.WriteString(e.Diff); e.Diff == "" {
				fmt.Fprintf(&text, "%s would be %s, with no change to any rule\n", cli.Text(e.Name), e.Verb)
			}
		}
		var effect *access
		var foreseen *forecast
		if len(p.Edits) > 0 {
			// Whoever may write policies need not be able to read the agents' kvstore.
			if effect, err = c.accessAfter(cmd.Context(), policies, p, mostPairs()); err != nil {
				warn(cmd, "access", "cannot tell which jobs gain or lose it: "+err.Error())
			} else {
				warn(cmd, "access", slices.DeleteFunc(slices.Clone(effect.Doubts), result.namesAsUnfinished)...)
			}
			// If effect is nil, the warning above has already said that the kvstore cannot be read.
			if foreseen, err = c.forecast(cmd.Context(), policies, p); err != nil && effect != nil {
				warn(cmd, "flows", "cannot tell which recorded connections it cuts: "+err.Error())
			} else if foreseen != nil {
				warn(cmd, "flows", foreseen.warnings()...)
			}
		}
		both := struct {
			outcome
			Access *access `json:"access,omitempty"`
		}{result, effect}
		both.Connections = foreseen
		if !output.JSON() {
			text.WriteString(effect.String() + foreseen.String())
		}
		if err := cli.Show(cmd, output, both, text.String()); err != nil || !differs {
			return err
		}
		return cli.ErrReported
	})
	return cmd
}

// namesAsUnfinished says whether the doubt only repeats the warning about an unfinished change.
func (o outcome) namesAsUnfinished(doubt string) bool {
	return slices.ContainsFunc(o.Unfinished, func(u change.Unfinished) bool { return u.String() == doubt })
}
