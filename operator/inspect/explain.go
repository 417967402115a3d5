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
	"github.com/netreap/netreap/pkg/explain/ways"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/workload"
)

type explanation struct {
	// Allowed says that every connection is.
	Allowed bool `json:"allowed"`
	// Unsettled says that some connection is.
	Unsettled   bool         `json:"unsettled,omitempty"`
	Port        string       `json:"port"`
	Connections []connection `json:"connections"`
}

type connection struct {
	From party `json:"from"`
	To   party `json:"to"`
	// Port is set where it is not the one that was asked about: an instance's, or a resolver's.
	Port    string `json:"port,omitempty"`
	Allowed bool   `json:"allowed"`
	// Unsettled says that its ways disagree, or that one has no verdict.
	Unsettled bool `json:"unsettled,omitempty"`
	// Verdict is that of the first of Ways.
	explain.Verdict
	Ways []ways.Way `json:"ways"`
}

// question is a connection's port, and the one kind of way to it that counts, if not all do.
type question struct {
	port     uint16
	protocol string
	via      ways.Via
}

func explainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain --from NS/JOB[/GROUP] --to NS/JOB[/GROUP] --port PORT[/PROTOCOL]",
		Short: "Say whether one workload may reach another, and by which rule",
		Long: "Say whether a connection is allowed, on egress and on ingress, and by which policy and rule.\n" +
			"The status is 0 if it is allowed, 1 if it is denied, and 2 if there is no answer. A job\n" +
			"with several groups or identities is allowed only if each of them is.\n\n" +
			"A port that the job maps has more than one way in. The answer is \"allowed\" if the direct way\n" +
			"and those that a service advertises are, and \"denied\" if all are. Otherwise choose with --via.\n\n" +
			"--to also takes a service, by its full name or by a plain one in the source's namespace. Each\n" +
			"instance is then judged, and so is the look-up. --port may be left out if the service has just one.\n\n" +
			"Policies come from the store, and labels, ports and settings from what runs. With -f it needs no\n" +
			"cluster: policies come from the files, and the rest from --job and the flags, or from the name alone.",
		Example: `  netreap explain --from shop/web --to shop/db --port 5432/tcp
  netreap explain --from shop/web --to ledger.pay.service.nomad
  netreap explain --from shop/web/front --to 192.0.2.7 --port 443
  netreap explain --from node:client-1 --to shop/web --port 8080 --via mapped
  netreap explain -f policies/ --job web.json --from shop/web --to-labels nomad:tier=db --port 5432`,
		Args: cobra.NoArgs,
	}
	flags := cmd.Flags()
	from, to := sideFlags(cmd, "from", "source"), sideFlags(cmd, "to", "destination")
	port := flags.String("port", "", "the destination's port, with /tcp (the default), /udp or /sctp")
	files := flags.StringArrayP("file", "f", nil, "a file or folder of policies, in place of the store")
	jobs := flags.StringArray("job", nil, "a job's JSON, whose labels count in place of those that run")
	via := flags.String("via", "", "judge only one kind of way: direct, to the destination's own address, or mapped, through a port of its node")
	readSettings := settingsFlags(cmd)
	readOptions, survey, output := labelFlags(cmd), manage.SurveyFlags(cmd), cli.OutputFlag(cmd)
	decide := func(cmd *cobra.Command) (explanation, error) {
		to.takeService(from)
		number, protocol, err := parsePort(*port)
		if *port == "" && to.service != nil {
			protocol, err = "tcp", nil
		}
		settings, errSettings := readSettings(len(*files) > 0)
		if err := errors.Join(err, errSettings, from.check(), to.check()); err != nil {
			return explanation{}, err
		}
		q := question{number, protocol, ways.Via(*via)}
		if q.via != "" && q.via != ways.Direct && q.via != ways.Mapped {
			return explanation{}, fmt.Errorf("--via %q: give direct or mapped", *via)
		}
		options, err := readOptions()
		if err != nil {
			return explanation{}, err
		}
		c := cast{layout: overview.NewLayout(overview.Fleet{}), anywhere: []*ways.Node{{Name: "a node", Settings: settings}, {Name: "another node", Settings: settings}}}
		for _, path := range *jobs {
			job, err := readJob(cmd, path)
			if err != nil {
				return explanation{}, err
			}
			c.jobs = append(c.jobs, job)
		}
		if len(*files) > 0 {
			c.policies, err = readPolicies(cmd, *files)
		} else {
			err = c.readCluster(cmd, survey)
		}
		if err != nil {
			return explanation{}, err
		}
		// Only a node with --services enforces a policy that selects by them.
		options.Services = options.Services || len(c.jobs) > 0 && (to.service != nil || slices.ContainsFunc(slices.Collect(maps.Values(c.policies)), policy.Rules.SelectsServices))
		if c.planned, err = plan(cmd, c.jobs, options); err != nil {
			return explanation{}, err
		}
		return c.explain(cmd, from, to, q)
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		defer survey.Close()
		result, err := decide(cmd)
		if err != nil {
			// A script that expects "denied" must not take a failure for that.
			return cli.Usagef("%w", err)
		}
		if err = show(cmd, output, result, result.Allowed, writeExplanation); result.Unsettled && errors.Is(err, cli.ErrReported) {
			return cli.Usagef("there is no one answer: see each way, and choose among them with --via")
		}
		return err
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

func plan(cmd *cobra.Command, jobs []workload.Job, options workload.Options) (all []overview.Workload, err error) {
	for _, job := range jobs {
		for _, group := range job.TaskGroups {
			result, err := workload.Labels(job.NextRun(), group.Name, options)
			if err != nil {
				return nil, err
			}
			for _, reason := range result.LeftOut {
				warn(cmd, fmt.Sprintf("job %q, group %q: %s", job.ID, group.Name, reason))
			}
			all = append(all, overview.Planned(job, group.Name, result.Labels))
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

func (c *cast) explain(cmd *cobra.Command, from, to *side, q question) (explanation, error) {
	sources, errFrom := c.find(cmd, from)
	destinations, errTo := c.targets(cmd, to, &q)
	result := explanation{Allowed: true, Port: q.String()}
	if err := errors.Join(errFrom, errTo); err != nil {
		return result, err
	}
	if err := c.refuseServiceAddress(cmd, to); err != nil {
		return result, err
	}
	parties := slices.Clone(sources)
	for _, t := range destinations {
		parties = append(parties, t.party)
	}
	for _, p := range parties {
		if err := workload.CheckMeta(p.Labels); err != nil {
			return result, fmt.Errorf("no answer for %s: %w. If a running workload has that label, upgrade netreap on its node", p.Name, err)
		}
	}
	site, err := ways.NewSite(c.policies, c.layout.Nodes)
	if err != nil {
		return result, err
	}
	for _, source := range sources {
		if to.service != nil {
			if denied, err := c.lookUp(cmd, site, source); err != nil {
				return result, err
			} else if denied != nil {
				result.Allowed, result.Connections = false, append(result.Connections, *denied)
			}
		}
		for _, t := range destinations {
			destination, q := t.party, t.question
			found, err := site.Between(source.end, destination.end, q.port, q.protocol)
			if err != nil {
				return result, err
			}
			if found = slices.DeleteFunc(found, func(w ways.Way) bool { return !q.takes(w, destination) }); len(found) == 0 {
				continue
			}
			if to.service != nil && len(source.Labels) > 0 && slices.Equal(source.Labels, destination.Labels) && ways.Sum(found) != ways.Allowed {
				return result, fmt.Errorf("no one answer: the policies keep one allocation of %s from another, but a call by name that is balanced to the caller itself always passes", source.Name)
			}
			answer := ways.Sum(found)
			one := connection{From: source, To: destination, Allowed: answer == ways.Allowed, Unsettled: answer == ways.Unsettled, Verdict: found[0].Verdict, Ways: found}
			if to.service != nil && q.String() != result.Port {
				one.Port = q.String()
			}
			result.Allowed, result.Unsettled = result.Allowed && one.Allowed, result.Unsettled || one.Unsettled
			result.Connections = append(result.Connections, one)
		}
	}
	if len(result.Connections) == 0 {
		return result, fmt.Errorf("--via %s: no such way leads to port %s of %s; --port is the port that the task listens on", q.via, result.Port, destinations[0].Name)
	}
	c.warnOfNodes(cmd, result)
	if !result.Allowed && destinations[0].end.Address.IsValid() && c.namesHosts() {
		warn(cmd, "a toFQDNs rule may still allow this address, once the source has looked its name up")
	}
	return result, nil
}

func (q question) String() string { return fmt.Sprintf("%d/%s", q.port, q.protocol) }

// targets finds what is behind the destination. For a service it fills in the port, if none was given.
func (c *cast) targets(cmd *cobra.Command, to *side, q *question) (targets []target, err error) {
	if to.service != nil {
		return c.instancesOf(cmd, to, q)
	}
	parties, err := c.find(cmd, to)
	for _, p := range parties {
		p, inside := c.behind(p, *q)
		targets = append(targets, target{p, inside})
	}
	return targets, err
}

// takes says whether a way to the destination is among those asked about.
func (q question) takes(w ways.Way, destination party) bool {
	if destination.through != 0 && (w.Via != ways.Mapped || w.Mapping.Port != destination.through || w.ToNode != destination.Node) {
		return false
	}
	return q.via == "" || q.via == w.Via
}

// warnOfNodes names the nodes on the ways whose packets may fare otherwise.
func (c *cast) warnOfNodes(cmd *cobra.Command, result explanation) {
	var older []string
	for _, node := range c.fleet.Reports {
		onIt := func(w ways.Way) bool { return w.FromNode == node.Name || w.ToNode == node.Name }
		if !slices.ContainsFunc(result.Connections, func(one connection) bool { return slices.ContainsFunc(one.Ways, onIt) }) {
			continue
		}
		if node.Network == nil {
			older = append(older, node.Name)
		}
		for _, fault := range node.Faults {
			warn(cmd, fmt.Sprintf("on %s, %s: %s", node.Name, fault.Subject, fault.Cause))
		}
	}
	if len(older) > 0 {
		warn(cmd, "the answer takes the agent's defaults, and no mapped port, for "+overview.Some(older)+", whose operator is older or has just started")
	}
}
