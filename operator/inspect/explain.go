package inspect

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/operator/manage"
	"github.com/netreap/netreap/operator/offline"
	"github.com/netreap/netreap/pkg/explain"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/workload"
)

type explanation struct {
	// Allowed says that every connection is.
	Allowed     bool         `json:"allowed"`
	Port        string       `json:"port"`
	Connections []connection `json:"connections"`
}

type connection struct {
	From    party `json:"from"`
	To      party `json:"to"`
	Allowed bool  `json:"allowed"`
	explain.Verdict
}

func explainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain --from NS/JOB[/GROUP] --to NS/JOB[/GROUP] --port PORT[/PROTOCOL]",
		Short: "Say whether one workload may reach another, and by which rule",
		Long: "Say whether a connection is allowed, on egress and on ingress, and by which policy and rule.\n" +
			"The status is 0 if it is allowed, 1 if it is denied, and 2 if there is no answer. A job\n" +
			"with several groups or identities is allowed only if each of them is.\n\n" +
			"Policies come from the store, and labels from what runs. With -f it needs no cluster:\n" +
			"policies come from the files, and labels from --job, or else from the name alone.",
		Example: `  netreap explain --from shop/web --to shop/db --port 5432/tcp
  netreap explain --from shop/web/front --to 192.0.2.7 --port 443
  netreap explain -f policies/ --job web.json --from shop/web --to-labels nomad:tier=db --port 5432`,
		Args: cobra.NoArgs,
	}
	flags := cmd.Flags()
	from, to := sideFlags(cmd, "from", "source"), sideFlags(cmd, "to", "destination")
	port := flags.String("port", "", "the destination's port, with /tcp (the default), /udp or /sctp")
	files := flags.StringArrayP("file", "f", nil, "a file or folder of policies, in place of the store")
	jobs := flags.StringArray("job", nil, "a job's JSON, whose labels count in place of those that run")
	readOptions, survey, output := labelFlags(cmd), manage.SurveyFlags(cmd), cli.OutputFlag(cmd)
	decide := func(cmd *cobra.Command) (explanation, error) {
		number, protocol, err := parsePort(*port)
		if err := errors.Join(err, from.check(), to.check()); err != nil {
			return explanation{}, err
		}
		options, err := readOptions()
		if err != nil {
			return explanation{}, err
		}
		var c cast
		if c.planned, err = readWorkloads(cmd, *jobs, options); err != nil {
			return explanation{}, err
		}
		if len(*files) > 0 {
			c.policies, err = readPolicies(cmd, *files)
		} else {
			err = c.readCluster(cmd, survey)
		}
		if err != nil {
			return explanation{}, err
		}
		return c.explain(cmd, from, to, number, protocol)
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		defer survey.Close()
		result, err := decide(cmd)
		if err != nil {
			// A script that expects "denied" must not take a failure for that.
			return cli.Usagef("%w", err)
		}
		return show(cmd, output, result, result.Allowed, writeExplanation)
	}
	return cmd
}

func parsePort(text string) (uint16, string, error) {
	digits, protocol, _ := strings.Cut(strings.ToLower(text), "/")
	protocol = cmp.Or(protocol, "tcp")
	number, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || number == 0 || !slices.Contains([]string{"tcp", "udp", "sctp"}, protocol) {
		return 0, "", fmt.Errorf("--port %q: give 1 to 65535, with /tcp, /udp or /sctp", text)
	}
	return uint16(number), protocol, nil
}

func readWorkloads(cmd *cobra.Command, paths []string, options workload.Options) (all []overview.Workload, err error) {
	for _, path := range paths {
		job, err := readJob(cmd, path)
		if err != nil {
			return nil, err
		}
		for _, group := range job.TaskGroups {
			result, err := workload.Labels(job, group.Name, options)
			if err != nil {
				return nil, err
			}
			for _, reason := range result.LeftOut {
				warn(cmd, fmt.Sprintf("job %q, group %q: %s", job.ID, group.Name, reason))
			}
			all = append(all, overview.NewWorkload(result.Labels))
		}
	}
	return all, nil
}

func readPolicies(cmd *cobra.Command, paths []string) (map[string]policy.Rules, error) {
	files := map[string]string{"-": "-"}
	if !slices.Equal(paths, []string{"-"}) {
		var err error
		if files, err = manage.PolicyFiles(paths); err != nil {
			return nil, err
		}
	}
	policies := map[string]policy.Rules{}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		data, err := offline.ReadFile(cmd, files[name])
		if err != nil {
			return nil, err
		}
		parsed, err := policy.Parse(data)
		if err == nil {
			err = parsed.Rules.Check(policy.Newest())
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", files[name], err)
		}
		policies[name] = parsed.Rules
	}
	return policies, nil
}

func (c *cast) explain(cmd *cobra.Command, from, to *side, port uint16, protocol string) (explanation, error) {
	result := explanation{Allowed: true, Port: fmt.Sprintf("%d/%s", port, protocol)}
	sources, errFrom := c.find(cmd, from)
	destinations, errTo := c.find(cmd, to)
	if err := errors.Join(errFrom, errTo); err != nil {
		return result, err
	}
	for _, p := range slices.Concat(sources, destinations) {
		if err := workload.CheckMeta(p.Labels); err != nil {
			return result, fmt.Errorf("no answer for %s: %w. If a running workload has that label, upgrade netreap on its node", p.Name, err)
		}
	}
	engine, err := explain.New(c.policies)
	if err != nil {
		return result, err
	}
	for _, source := range sources {
		for _, destination := range destinations {
			verdict, err := engine.Explain(source.peer(), destination.peer(), port, protocol)
			if err != nil {
				return result, err
			}
			result.Allowed = result.Allowed && verdict.Allowed()
			result.Connections = append(result.Connections, connection{source, destination, verdict.Allowed(), verdict})
		}
	}
	if !result.Allowed && destinations[0].Address.IsValid() && c.namesHosts() {
		warn(cmd, "a toFQDNs rule may still allow this address, once the source has looked its name up")
	}
	return result, nil
}

func writeExplanation(p *page, e explanation) {
	word := map[bool]string{true: "allowed", false: "denied"}
	for _, c := range e.Connections {
		p.line("%s: %s -> %s on %s", word[c.Allowed], c.From.Name, c.To.Name, e.Port)
		for _, end := range []struct {
			name, who string
			explain.Decision
		}{{"egress: ", "source", c.Egress}, {"ingress:", "destination", c.Ingress}} {
			if end.Default() && end.Allowed {
				p.line("  %s allowed, since no policy restricts the %s", end.name, end.who)
			} else if end.Default() {
				p.line("  %s denied by default: no rule that selects the %s allows it", end.name, end.who)
			}
			for _, origin := range end.By {
				note := ""
				if origin.Proxied {
					note = ", whose DNS, HTTP or TLS rules may refuse single requests"
				}
				p.line("  %s %s by %s%s", end.name, word[end.Allowed], origin, note)
			}
		}
	}
}
