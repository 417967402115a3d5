package inspect

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/manage"
	"github.com/netreap/netreap/operator/offline"
	"github.com/netreap/netreap/pkg/explain/ways"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/workload"
)

const sceneHelp = "Policies come from the store, and labels, ports and settings from what runs. With -f it needs no\n" +
	"cluster: policies come from the files, and the rest from --job, --node and the other flags. With\n" +
	"--namespace the files are confined to it, as a team's variables are."

// scene is the flags that say where policies, workloads and nodes come from.
type scene struct {
	files, jobPaths, nodes []string
	offline                bool
	readSettings           func(offline bool) (report.Settings, error)
	jobs                   *offline.Jobs
	survey                 *manage.Survey
}

func sceneFlags(cmd *cobra.Command) *scene {
	s, flags := &scene{readSettings: settingsFlags(cmd), jobs: offline.JobFlags(cmd), survey: manage.SurveyFlags(cmd)}, cmd.Flags()
	flags.StringArrayVarP(&s.files, "file", "f", nil, "a file or folder of policies, in place of the store")
	flags.BoolVar(&s.offline, "offline", false, "as with -f, but with no policies besides those in the jobs' meta")
	flags.StringArrayVar(&s.jobPaths, "job", nil, "a file or folder of jobs, in HCL or JSON, which count in place of those that run")
	flags.StringArrayVar(&s.nodes, "node", nil, "with -f, a node and its labels, such as edge-1,netreap:nomad.node_pool=edge,nomad:rack=r1")
	return s
}

// cast is the policies, and the workloads that a name may mean.
type cast struct {
	policies         map[string]policy.Rules
	site             *ways.Site
	planned, running []overview.Workload
	// jobs are those of planned.
	jobs []workload.Job
	// dnsPort is that of the nodes' resolvers, if it is known.
	dnsPort uint16
	// stores is nil, and stored empty, when the policies come from files.
	stores *overview.Stores
	stored overview.Policies
	fleet  overview.Fleet
	layout *overview.Layout
	// anywhere stands in for the nodes where none is known.
	anywhere []*ways.Node
	// idleHostRules says that some rule has a nodeSelector, and --enable-host-firewall was not given.
	idleHostRules bool
	// onlyKnown makes it an error to name a job or service that nothing describes.
	onlyKnown bool
}

// read takes the jobs to have the labels of their services, if services are asked about.
func (s *scene) read(cmd *cobra.Command, services bool) (*cast, error) {
	s.offline = s.offline || len(s.files) > 0
	settings, errSettings := s.readSettings(s.offline)
	_, errOptions := s.jobs.Options()
	if err := errors.Join(errSettings, errOptions); err != nil {
		return nil, err
	}
	c := &cast{layout: overview.NewLayout(overview.Fleet{}), policies: map[string]policy.Rules{}}
	err := s.readNodes(c, settings)
	if err == nil {
		c.jobs, err = s.jobs.ReadAll(cmd, s.jobPaths)
	}
	var paths map[string]string
	if err == nil && s.offline {
		paths, err = s.readFiles(cmd, c)
	} else if err == nil {
		err = s.readCluster(cmd, c)
	}
	if err != nil {
		return nil, err
	}
	// Only a node with --services enforces a policy that selects by them.
	s.jobs.Services = s.jobs.Services || services || slices.ContainsFunc(slices.Collect(maps.Values(c.policies)), policy.Rules.SelectsServices)
	groups, err := s.plan(cmd, c)
	if err != nil {
		return nil, err
	}
	if s.offline {
		advice := offline.Advise(c.policies, groups)
		for _, name := range slices.Sorted(maps.Keys(advice)) {
			if path, isFile := paths[name]; isFile {
				warnOf(cmd, path, advice[name])
			} else {
				warnOf(cmd, name, advice[name])
			}
		}
	}
	for _, rules := range c.policies {
		host, _ := rules.SplitHost()
		c.idleHostRules = c.idleHostRules || len(host) > 0 && !cmd.Flags().Changed("enable-host-firewall")
	}
	c.site, err = ways.NewSite(c.policies, c.layout.Nodes)
	return c, err
}

func warnOf(cmd *cobra.Command, subject string, warnings []string) {
	for _, warning := range warnings {
		warn(cmd, subject+": "+warning)
	}
}

// readNodes makes sure of two nodes, since a way within one differs from a way between two.
func (s *scene) readNodes(c *cast, settings report.Settings) error {
	if len(s.nodes) > 0 && !s.offline {
		return errors.New("the nodes report their own labels: give --node only with -f")
	}
	for _, text := range s.nodes {
		words := strings.Split(text, ",")
		node := &ways.Node{Name: words[0], Settings: settings, Labels: workload.Node{Name: words[0]}.Labels(nil)}
		for _, label := range words[1:] {
			key, _, hasValue := strings.Cut(strings.TrimSpace(label), "=")
			if source, bare, _ := strings.Cut(key, ":"); !hasValue || source != workload.SourceMeta && (source != workload.SourceNetreap || !slices.Contains(workload.NodeKeys(), bare)) {
				return fmt.Errorf("--node %s: %q is no label of a node: give nomad:KEY=VALUE for its meta, or netreap:KEY=VALUE with one of %s", node.Name, label, strings.Join(workload.NodeKeys(), ", "))
			}
			node.Labels = append(node.Labels, strings.TrimSpace(label))
		}
		if node.Name == "" || strings.Contains(node.Name, "=") {
			return fmt.Errorf("--node %q: give the node's name first", text)
		}
		c.anywhere = append(c.anywhere, node)
	}
	for _, name := range []string{"a node", "another node"}[min(2, len(s.nodes)):] {
		c.anywhere = append(c.anywhere, &ways.Node{Name: name, Settings: settings})
	}
	if s.offline {
		c.layout.Nodes = c.anywhere
	}
	return nil
}

// readFiles returns the path of each policy.
func (s *scene) readFiles(cmd *cobra.Command, c *cast) (paths map[string]string, err error) {
	if slices.Equal(s.files, []string{"-"}) {
		paths = map[string]string{"-": "-"}
	} else if len(s.files) > 0 {
		if paths, err = offline.PolicyFiles(s.files, ""); err != nil {
			return nil, err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(paths)) {
		data, err := offline.ReadFile(cmd, paths[name])
		if err != nil {
			return nil, err
		}
		parsed, scoped, err := offline.Parse(data, s.survey.TeamNamespace(), policy.Newest())
		if err != nil {
			return nil, fmt.Errorf("%s: %w", paths[name], err)
		}
		warnOf(cmd, paths[name], parsed.Warnings)
		c.policies[name] = scoped
	}
	return paths, nil
}

func (s *scene) readCluster(cmd *cobra.Command, c *cast) error {
	stores, fleet, err := s.survey.Stores(cmd.Context())
	if err != nil {
		return err
	}
	policies, errPolicies := stores.Policies(cmd.Context())
	identities, errIdentities := stores.Identities(cmd.Context())
	if err := errors.Join(errPolicies, errIdentities); err != nil {
		return err
	}
	warn(cmd, policies.Doubts(fleet)...)
	c.policies, c.stored, c.running, c.stores, c.fleet = policies.Rules(), policies, identities.Running, &stores, fleet
	if c.layout, err = stores.Layout(cmd.Context(), fleet, identities); err != nil {
		warn(cmd, "the nodes' addresses are not known: "+err.Error())
	}
	if len(fleet.Reports) > 0 && !cmd.Flags().Changed("job-policies") {
		s.jobs.Policies = fleet.Reports[0].Labelling.JobPolicies
	}
	return nil
}

// plan adds the groups of the job files, and their own policies.
func (s *scene) plan(cmd *cobra.Command, c *cast) (groups []offline.Group, err error) {
	for _, job := range c.jobs {
		for _, group := range job.TaskGroups {
			g, err := s.jobs.Group(job, group.Name, policy.Newest())
			if err == nil && !s.jobs.Services && g.Rules.SelectsServices() {
				s.jobs.Services, c.planned = true, nil
				return s.plan(cmd, c)
			} else if err != nil {
				return nil, fmt.Errorf("job %q: %w", job.ID, err)
			}
			w := overview.Planned(job, group.Name, g.Labels)
			if w.Own, w.Declared.Bypass = g.Own, job.Ungoverned(group.Name); g.Own != nil {
				c.policies[g.Own.Name()] = g.Rules
			}
			groups, c.planned = append(groups, g), append(c.planned, w)
		}
	}
	for _, g := range groups {
		warnOf(cmd, fmt.Sprintf("job %q, group %q", g.Job.ID, g.Name), slices.Concat(g.LeftOut, g.TaskMeta(), g.Warnings))
	}
	return groups, nil
}
