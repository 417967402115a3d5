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
	"github.com/netreap/netreap/operator/settings"
	"github.com/netreap/netreap/pkg/explain/inquiry"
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

// read gathers the policies, workloads and nodes. If services is true, the jobs in files get the labels of their services.
func (s *scene) read(cmd *cobra.Command, services bool) (*inquiry.Scene, error) {
	s.offline = s.offline || len(s.files) > 0
	settings, errSettings := s.readSettings(s.offline)
	_, errOptions := s.jobs.Options()
	if err := errors.Join(errSettings, errOptions); err != nil {
		return nil, err
	}
	c := &inquiry.Scene{Layout: overview.NewLayout(overview.Fleet{}), Policies: map[string]policy.Rules{}, Warn: func(warnings ...string) { warn(cmd, warnings...) }}
	err := s.readNodes(c, settings)
	if err == nil {
		c.Jobs, err = s.jobs.ReadAll(cmd, s.jobPaths)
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
	// Only a node with --services enforces a policy that selects services, so such a policy implies the flag.
	s.jobs.Services = s.jobs.Services || services || slices.ContainsFunc(slices.Collect(maps.Values(c.Policies)), policy.Rules.SelectsServices)
	groups, err := s.plan(cmd, c)
	if err != nil {
		return nil, err
	}
	if s.offline {
		advice := offline.Advise(c.Policies, groups)
		for _, name := range slices.Sorted(maps.Keys(advice)) {
			if path, isFile := paths[name]; isFile {
				warnOf(cmd, path, advice[name])
			} else {
				warnOf(cmd, name, advice[name])
			}
		}
	}
	for _, rules := range c.Policies {
		host, _ := rules.SplitHost()
		c.IdleHostRules = c.IdleHostRules || len(host) > 0 && !cmd.Flags().Changed("enable-host-firewall")
	}
	return c, c.Load()
}

func warnOf(cmd *cobra.Command, subject string, warnings []string) {
	for _, warning := range warnings {
		warn(cmd, subject+": "+warning)
	}
}

// readNodes reads --node. It adds stand-ins until there are two nodes, since a connection
// within one node can fare differently from a connection between two.
func (s *scene) readNodes(c *inquiry.Scene, settings report.Settings) error {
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
		c.Anywhere = append(c.Anywhere, node)
	}
	for _, name := range []string{"a node", "another node"}[min(2, len(s.nodes)):] {
		c.Anywhere = append(c.Anywhere, &ways.Node{Name: name, Settings: settings})
	}
	if s.offline {
		c.Layout.Nodes = c.Anywhere
	}
	return nil
}

// readFiles adds the policies of -f to c, and returns the path of each by its name.
func (s *scene) readFiles(cmd *cobra.Command, c *inquiry.Scene) (paths map[string]string, err error) {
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
		c.Policies[name] = scoped
	}
	return paths, nil
}

func (s *scene) readCluster(cmd *cobra.Command, c *inquiry.Scene) error {
	stores, fleet, err := s.survey.Stores(cmd.Context())
	if err != nil {
		return err
	}
	if err := c.ReadCluster(cmd.Context(), stores, fleet); err != nil {
		return err
	}
	if len(fleet.Reports) > 0 && !cmd.Flags().Changed("job-policies") {
		s.jobs.Policies = fleet.Reports[0].Labelling.JobPolicies
	}
	return nil
}

// plan adds the groups of the job files to c, with their own policies. If one of those
// selects services it starts again, since every group then needs the labels of its services.
func (s *scene) plan(cmd *cobra.Command, c *inquiry.Scene) (groups []offline.Group, err error) {
	for _, job := range c.Jobs {
		for _, group := range job.TaskGroups {
			g, err := s.jobs.Group(job, group.Name, policy.Newest())
			if err == nil && !s.jobs.Services && g.Rules.SelectsServices() {
				s.jobs.Services, c.Planned = true, nil
				return s.plan(cmd, c)
			} else if err != nil {
				return nil, fmt.Errorf("job %q: %w", job.ID, err)
			}
			w := overview.Planned(job, group.Name, g.Labels)
			if w.Own, w.Declared.Bypass = g.Own, job.Ungoverned(group.Name); g.Own != nil {
				c.Policies[g.Own.Name()] = g.Rules
			}
			groups, c.Planned = append(groups, g), append(c.Planned, w)
		}
	}
	for _, g := range groups {
		warnOf(cmd, fmt.Sprintf("job %q, group %q", g.Job.ID, g.Name), slices.Concat(g.LeftOut, g.TaskMeta(), g.Warnings))
	}
	return groups, nil
}

// settingsFlags adds the flags that describe the nodes where there is no cluster to ask, and returns their reader.
func settingsFlags(cmd *cobra.Command) func(offline bool) (report.Settings, error) {
	var s report.Settings
	flags := cmd.Flags()
	mode := flags.String("enable-policy", "default", "with -f, as on the agent: default, always or never")
	localhost := flags.String("allow-localhost", "auto", "with -f, as on the agent: auto, always or policy")
	flags.BoolVar(&s.Audit, "policy-audit-mode", false, "with -f, as on the agent: nothing is dropped")
	flags.BoolVar(&s.HostFirewall, "enable-host-firewall", false, "with -f, as on the agent: nodeSelector rules work")
	flags.BoolVar(&s.DualStack, "enable-ipv6", false, "with -f, as on the agent: workloads have IPv6 too")
	flags.BoolVar(&s.AllowChecks, "allow-checks", false, "with -f, as on the operator: a node may reach the ports of the checks in --job")
	return func(offline bool) (report.Settings, error) {
		if !slices.Contains([]string{"default", report.EnforceAlways, report.EnforceNever}, *mode) {
			return s, fmt.Errorf("--enable-policy %q: give default, always or never", *mode)
		}
		if !slices.Contains([]string{"auto", "always", "policy"}, *localhost) {
			return s, fmt.Errorf("--allow-localhost %q: give auto, always or policy", *localhost)
		}
		if s.AllowLocalhost = *localhost == "always"; *mode != "default" {
			s.Enforcement = *mode
		}
		// With a cluster these flags are refused. --allow-checks is the operator's setting too,
		// so it is refused only on the command line, and not in the config file or the environment.
		if asked := s; !offline {
			if asked.AllowChecks = s.AllowChecks && settings.Origin(flags.Lookup("allow-checks")) == "flag"; asked != (report.Settings{}) {
				return s, errors.New("the nodes report their own settings: give flags such as --enable-policy and --allow-checks only with -f")
			}
		}
		return s, nil
	}
}
