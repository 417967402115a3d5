//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/test/lab"
	"github.com/netreap/netreap/test/tools"
)

// TestUpgrade takes a node from the last release to this checkout and back, while its verdicts are probed.
func TestUpgrade(t *testing.T) {
	released, err := tools.ReleasedBinary()
	require.NoError(t, err)
	for name, version := range map[string]lab.Version{"1.20": lab.Cilium120, "1.15": lab.Cilium115} {
		t.Run(name, func(t *testing.T) {
			l := lab.Start(t, lab.Options{Nodes: 1, Agent: version})
			s, node := startStepSite(t, l, stepSources()[0]), l.Nodes[0]
			current := s.operator.Args[0]
			use := func(binary string) {
				require.NoError(t, s.operator.Stop())
				s.operator.Args[0] = binary
				require.NoError(t, s.operator.Launch())
			}
			use(released)
			s.hold(t, true, func() {
				require.NoError(t, s.operator.Stop())
				written := policyFiles(t, node)
				require.Greater(t, len(written), 50)
				require.NoError(t, l.EtcdServer.Pause())
				starts := fullSets(s.operator)
				use(current)
				awaitThat(t, "a full set from the files", func() error {
					if fullSets(s.operator) == starts {
						return errors.New("the log does not say so")
					}
					return nil
				})
				require.NoError(t, l.EtcdServer.Resume())
				s.finish(t, "status")
				require.Equal(t, written, policyFiles(t, node))

				s.finish(t, s.move(t)...)
				awaitThat(t, "an empty step file", func() error {
					if len(policyFiles(t, node)["netreap-step.yaml"]) > 1<<10 {
						return errors.New("it holds policies")
					}
					return nil
				})
				use(released)
				s.finish(t, "status")
				require.NotContains(t, s.operator.Log(), "damaged")
			})
		})
	}
}

func fullSets(operator *lab.Daemon) int {
	return strings.Count(operator.Log(), "The agent has a full set of policies")
}

// policyFiles returns the text of each file that the agent reads, by name.
func policyFiles(t *testing.T, node *lab.Node) map[string]string {
	paths, err := filepath.Glob(filepath.Join(node.PolicyDir(), "*.yaml"))
	require.NoError(t, err)
	files := map[string]string{}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		files[filepath.Base(path)] = string(text)
	}
	return files
}

// TestUpgradeNodeByNode takes a cluster of Docker jobs from the last release to this checkout and back, one operator at a time.
// It is also the test of invariant 18: no connection that was denied passes at any moment.
func TestUpgradeNodeByNode(t *testing.T) {
	released, err := tools.ReleasedBinary()
	require.NoError(t, err)
	l := lab.Start(t, lab.Options{Docker: true})
	current, err := l.Binary()
	require.NoError(t, err)
	// A host of the lab sees only the lab's folder.
	copied := filepath.Join(l.Dir, "released")
	require.NoError(t, tools.Run(exec.Command("cp", released, copied)))
	released = copied
	s, near, far := &site{Lab: l}, l.Nodes[0], l.Nodes[1]
	var operators []*lab.Daemon
	for _, node := range l.Nodes {
		operator, err := node.Spawn("netreap", released, "--nomad-variables", "--lease-ttl=5s")
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, operator.Stop()) })
		operators = append(operators, operator)
	}
	command := func(binary string, args ...string) {
		t.Helper()
		out, err := near.Run(t.Context(), slices.Concat([]string{binary, "policy"}, args, []string{"--wait", "--timeout=" + lab.Patience.String()})...)
		require.NoError(t, err, out)
		require.Contains(t, out, "enforced on 2 of 2 nodes")
	}
	apply := func(binary, name, rules string, flags ...string) {
		t.Helper()
		installFile(t, near.Host, "/run/tmp/one.json", rules)
		command(binary, append([]string{"apply", "--name", name, "/run/tmp/one.json"}, flags...)...)
	}

	// Under --allow-checks, web's check would open it to its node.
	checked := func(group *nomad.TaskGroup) {
		asWeb("web")(group)
		group.Update = nil
	}
	webs := s.runSpec(t, lab.Job{ID: "web", Groups: []lab.Group{{Name: "near", Node: near}, {Name: "far", Node: far}}}, checked)
	friend, stranger := s.run(t, lab.Job{ID: "friend", Node: near})[0], s.run(t, lab.Job{ID: "stranger", Node: far})[0]
	apply(released, "web", ruleList(allowRule("web", "friend", portA)))
	apply(released, "friend", ruleList(allowRule("friend", "stranger", portA)), "--policy-store=nomad")
	steady := []lab.Expectation{passes(stranger, friend, portA), blocked(stranger, friend, portB), blocked(l.Hub, friend, portA)}
	for _, web := range webs {
		steady = append(steady, passes(friend, web, portA), blocked(friend, web, portB), blocked(stranger, web, portA), blocked(web.Node.Host, web, portA), blocked(l.Hub, web, portA))
	}
	awaitVerdicts(t, steady...)

	holdVerdicts(t, steady, func() {
		for i, step := range []struct {
			node   int
			binary string
		}{{0, current}, {1, current}, {0, released}, {1, released}} {
			operator := operators[step.node]
			require.NoError(t, operator.Stop())
			operator.Args[0] = step.binary
			require.NoError(t, operator.Launch())

			// Each mixture must take a change from either command, and label a new job.
			job := fmt.Sprint("new-", i)
			guest := s.run(t, lab.Job{ID: job, Node: l.Nodes[step.node]})[0]
			apply(current, job, ruleList(allowRule(job, "friend", portA)))
			apply(released, job, ruleList(allowRule(job, "stranger", portB)), "--policy-store=nomad")
			awaitVerdicts(t, passes(friend, guest, portA), blocked(friend, guest, portB), passes(stranger, guest, portB), blocked(stranger, guest, portA))
			command(step.binary, "status")
		}
	})
	for _, operator := range operators {
		require.NotContains(t, operator.Log(), "damaged")
	}
}
