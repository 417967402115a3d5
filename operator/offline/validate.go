package offline

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/workload"
)

type validation struct {
	File string `json:"file"`
	// Job is set for a job file. Its Rules are those in its meta.
	Job      string   `json:"job,omitempty"`
	Rules    int      `json:"rules"`
	Error    string   `json:"error,omitempty"`
	Warnings []string `json:"warnings,omitempty"`

	// policies are the names of the file's policies in validator.policies.
	policies []string
}

// validator gathers the files, to judge them together.
type validator struct {
	cmd      *cobra.Command
	jobs     *Jobs
	agent    policy.Agent
	scope    string
	policies map[string]policy.Rules
	groups   []Group
}

func validateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "validate FILE|FOLDER...",
		Short: "Check policy files and job files, with no store or agent",
		Long: "Check policy files, and the policies in job files, with no store or agent. The files are judged\n" +
			"together, so give all that belong together. The status is 1 if one is invalid, or with --strict has a warning.",
		Example: `  netreap policy validate --strict policies/ --job jobs/
  netreap policy validate shop.nomad.hcl
  netreap policy validate --agent-version 1.15 --enable-l7-proxy=false - < ledger.json`,
		Args: cli.Args(cobra.ArbitraryArgs),
	}
	readAgent, output, jobs := AgentFlags(cmd), cli.OutputFlag(cmd), JobFlags(cmd)
	scope := cmd.Flags().String("scope", "", "confine the rules to this Nomad `namespace`, as a team's variable is")
	strict := cmd.Flags().Bool("strict", false, "fail on a warning too")
	jobPaths := cmd.Flags().StringArray("job", nil, "a file or folder of jobs, against which the selectors are checked")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args)+len(*jobPaths) == 0 {
			return cli.Usagef("give a file or a folder")
		}
		agent, errAgent := readAgent()
		_, errOptions := jobs.Options()
		paths, errPaths := expand(args, ".json, .yaml, .yml, .nomad or .hcl", func(file string) bool {
			_, isPolicy := cutExtension(file)
			return isPolicy || isHCL(file)
		})
		beside, errJobs := expandJobs(*jobPaths)
		if err := errors.Join(errAgent, errOptions, errPaths, errJobs); err != nil {
			return err
		}
		v := validator{cmd: cmd, jobs: jobs, agent: agent, scope: *scope, policies: map[string]policy.Rules{}}
		results := v.validate(paths, beside)
		var err error
		if output.JSON() {
			err = cli.PrintJSON(cmd.OutOrStdout(), results)
		} else {
			err = printValidations(cmd, results)
		}
		if err == nil && slices.ContainsFunc(results, func(r validation) bool { return r.Error != "" || *strict && len(r.Warnings) > 0 }) {
			return cli.ErrReported
		}
		return err
	}
	return cmd
}

// validate checks the files in paths together with the jobs of --job, which are in beside.
// Meta that gives no label is a warning for a job in paths, but for one in beside only if a selector asks for it.
func (v *validator) validate(paths, beside []string) []validation {
	results := make([]validation, len(paths)+len(beside))
	for i, path := range slices.Concat(paths, beside) {
		r := &results[i]
		r.File = path
		data, err := read(v.cmd, path)
		if isBeside := i >= len(paths); err == nil && (isBeside || isJob(path, data)) {
			err = v.addJob(r, data, !isBeside)
		} else if err == nil {
			err = v.addPolicy(r, data)
		}
		if err != nil {
			r.Error = err.Error()
		}
	}
	advice := Advise(v.policies, v.groups)
	for i := range results {
		for _, name := range results[i].policies {
			for _, warning := range advice[name] {
				if results[i].Job != "" {
					warning = name + ": " + warning
				}
				results[i].Warnings = append(results[i].Warnings, warning)
			}
		}
	}
	return results
}

func isJob(path string, data []byte) bool {
	text, err := asUTF8(data)
	if err == nil {
		_, err = parseJob(text)
	}
	return err == nil || isHCL(path) || strings.HasSuffix(path, ".hcl")
}

func (v *validator) addPolicy(r *validation, data []byte) error {
	parsed, scoped, err := Parse(data, v.scope, v.agent)
	if r.Rules, r.Warnings = len(parsed.Rules), parsed.Warnings; err == nil {
		v.policies[r.File], r.policies = scoped, []string{r.File}
	}
	return err
}

func (v *validator) addJob(r *validation, data []byte, withMeta bool) error {
	job, err := v.jobs.parse(v.cmd, r.File, data)
	if err != nil {
		return err
	}
	r.Job = job.Namespace + "/" + job.ID
	for _, group := range job.TaskGroups {
		g, err := v.group(job, group.Name)
		if withMeta {
			g.Warnings = slices.Concat(g.Warnings, g.LeftOut, g.TaskMeta())
		}
		for _, warning := range g.Warnings {
			r.Warnings = append(r.Warnings, fmt.Sprintf("group %q: %s", g.Name, warning))
		}
		if err != nil {
			return err
		}
		if v.groups = append(v.groups, g); g.Own != nil {
			v.policies[g.Own.Name()], r.policies, r.Rules = g.Rules, append(r.policies, g.Own.Name()), r.Rules+len(g.Rules)
		}
	}
	return nil
}

// group gives a group the labels of its services even without --services, since only a node with that flag takes a rule that names a service.
func (v *validator) group(job workload.Job, name string) (Group, error) {
	jobs := *v.jobs
	jobs.Services = true
	return jobs.Group(job, name, v.agent)
}

func printValidations(cmd *cobra.Command, results []validation) error {
	for _, r := range results {
		warn(cmd, r.File, r.Warnings)
		rules := count(r.Rules, "rule", "rules")
		if r.Job != "" {
			rules = fmt.Sprintf("the job %s with %s of its own", cli.Text(r.Job), rules)
		}
		if r.Error != "" {
			cmd.PrintErrf("%s: %s\n", displayName(r.File), cli.Text(r.Error))
		} else if _, err := fmt.Fprintf(cmd.OutOrStdout(), "%s: valid, %s\n", displayName(r.File), rules); err != nil {
			return err
		}
	}
	return nil
}

func count(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}
