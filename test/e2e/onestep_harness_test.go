//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/test/lab"
)

// stepSource is a place for policies, with the flags that name it to operators and to commands.
type stepSource struct {
	name              string
	home              policyHome
	operator, command []string
}

func stepSources() []stepSource {
	consul := []string{"--policy-store=consul", "--policy-store-opts=consul.address=" + lab.ConsulAddr}
	return []stepSource{
		{"etcd", inEtcd, nil, nil},
		{"consul", inConsul, consul, consul},
		{"variables", inVariables, []string{"--nomad-variables"}, []string{"--policy-store=nomad"}},
	}
}

// stepSite is a lab whose first node runs the scenarios' jobs. Its operators run outside Nomad, so
// that a killed one is back at once, and the leader runs on the hub, so that it outlives them.
type stepSite struct {
	*lab.Lab
	source           stepSource
	operator, leader *lab.Daemon
	jobs             map[string]lab.Alloc
	// nodes is how many run an operator.
	nodes int
	// set is what was last applied.
	set    policySet
	probes *datagrams
}

// startStepSite starts the scenarios' jobs, and runs operators on a source until the test ends.
func startStepSite(t *testing.T, l *lab.Lab, source stepSource) *stepSite {
	s := &stepSite{Lab: l, source: source, jobs: map[string]lab.Alloc{}, nodes: 1}
	binary, err := l.Binary()
	require.NoError(t, err)
	s.leader = s.spawn(t, l.Hub, withEtcdConfig(l, binary, "--role=cluster", "--lease-ttl=5s")...)
	s.operator = s.spawn(t, l.Nodes[0].Host, binary, "--role=node")

	var jobs []lab.Job
	for _, id := range []string{"caller", "db", "web", cacheJob(0), cacheJob(1)} {
		jobs = append(jobs, lab.Job{ID: id, Node: l.Nodes[0]})
	}
	s.run(t, jobs...)
	return s
}

func (s *stepSite) spawn(t *testing.T, host *lab.Host, argv ...string) *lab.Daemon {
	d, err := host.Spawn("netreap-"+s.source.name, append(argv, s.source.operator...)...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, d.Stop()) })
	return d
}

// run starts jobs, unless they run already, and waits for their labels.
func (s *stepSite) run(t *testing.T, jobs ...lab.Job) {
	allocs, err := s.RunJobs(t.Context(), jobs...)
	require.NoError(t, err)
	for _, alloc := range allocs {
		s.jobs[alloc.Job] = alloc
		awaitThat(t, "the labels of "+alloc.String(), func() error {
			endpoint, err := alloc.Endpoint(t.Context())
			if err == nil && (endpoint.State != "ready" || !slices.Contains(endpoint.Labels, "netreap:nomad.job_id="+alloc.Job)) {
				return fmt.Errorf("it is %s, with %q", endpoint.State, endpoint.Labels)
			}
			return err
		})
	}
}

func (s *stepSite) command(args ...string) []string {
	return slices.Concat([]string{"policy"}, args, storeByAddress(lab.Etcd), s.source.command)
}

// await runs a command with --wait.
func (s *stepSite) await(t *testing.T, args ...string) {
	t.Helper()
	out, err := s.Hub.Netreap(t.Context(), s.command(append(args, "--wait", "--timeout="+lab.Patience.String())...)...)
	require.NoError(t, err, out)
	require.Contains(t, out, fmt.Sprintf("enforced on %[1]d of %[1]d node", s.nodes))
}

// files writes the set to a folder, and returns the arguments that apply it.
func (s *stepSite) files(t *testing.T) []string {
	dir := filepath.Join(s.Dir, "policies")
	require.NoError(t, os.RemoveAll(dir))
	require.NoError(t, os.Mkdir(dir, 0o755))
	for name, rules := range s.set.rules() {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name+".json"), []byte(rules), 0o600))
	}
	return []string{"apply", "--prune", dir}
}

// move puts the set on its other side, and returns the arguments that apply it.
func (s *stepSite) move(t *testing.T) []string {
	s.set.side = 1 - s.set.side
	if s.probes != nil {
		s.probes.nextApply()
	}
	return s.files(t)
}

// finish runs a command with --wait, and then wants packets to show the set's side at once.
func (s *stepSite) finish(t *testing.T, args ...string) {
	t.Helper()
	s.await(t, args...)
	s.probes.send(t, s.set.canaryFlows())
}

// hold applies the set, crowded or not, and then probes the steady flows while change runs.
func (s *stepSite) hold(t *testing.T, crowded bool, change func()) {
	s.set.crowded = crowded
	s.await(t, s.files(t)...)
	s.probes = newDatagrams(t, s.jobs["caller"].Netns(), s.jobs, slices.Concat(steadyFlows(), s.set.canaryFlows(), policySet{side: 1 - s.set.side}.canaryFlows()))
	defer func() { s.probes = nil }()
	s.probes.hold(t, steadyFlows(), change)
}

// clear leaves the nodes with no policy, for the next source.
func (s *stepSite) clear(t *testing.T) {
	s.await(t, append([]string{"delete", "--ignore-not-found"}, slices.Collect(maps.Keys(s.set.rules()))...)...)
}

// revision is that of a policy's last write, by the store's own client, or 0 if it is absent.
func (s *stepSite) revision(t *testing.T, name string) uint64 {
	key := keys.Folder(keys.Policies) + name
	switch s.source.home {
	case inEtcd:
		response, err := s.Etcd.Get(t.Context(), key)
		require.NoError(t, err)
		if len(response.Kvs) > 0 {
			return uint64(response.Kvs[0].ModRevision)
		}
	case inConsul:
		pair, _, err := s.Consul.KV().Get(key, nil)
		require.NoError(t, err)
		if pair != nil {
			return pair.ModifyIndex
		}
	case inVariables:
		variable, _, err := s.Nomad.Variables().Peek(key, nil)
		require.NoError(t, err)
		if variable != nil {
			return variable.ModifyIndex
		}
	}
	return 0
}

// requireSpread checks that the last apply was the case that it was meant to be: each scenario's policies
// are in different files, and in different transactions unless the apply fits in one.
func (s *stepSite) requireSpread(t *testing.T) {
	oneTransaction := !s.set.crowded && s.source.home != inVariables
	for _, names := range spanning {
		if _, applied := s.set.rules()[names[0]]; !applied {
			continue
		}
		require.Equal(t, oneTransaction, s.revision(t, names[0]) == s.revision(t, names[len(names)-1]), "whether %q share a transaction", names)
		if s.Nodes[0].Version == lab.Cilium115 {
			continue
		}
		files := map[string]bool{}
		for _, name := range names {
			files[s.fileOf(t, name)] = true
		}
		require.Len(t, files, len(names), "the files of %q", names)
	}
}

func (s *stepSite) fileOf(t *testing.T, name string) string {
	files, err := filepath.Glob(filepath.Join(s.Nodes[0].PolicyDir(), "netreap-[0-9][0-9].yaml"))
	require.NoError(t, err)
	at := slices.IndexFunc(files, func(file string) bool {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		return strings.Contains(string(text), "/"+name+`"`)
	})
	require.NotEqual(t, -1, at, "no file holds %s", name)
	return files[at]
}
