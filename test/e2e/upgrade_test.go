//go:build e2e

package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/test/lab"
	"github.com/netreap/netreap/test/tools"
)

// TestUpgrade takes a node from the last release to this checkout and back, while its verdicts are probed.
func TestUpgrade(t *testing.T) {
	released, err := lab.ReleasedBinary()
	if errors.Is(err, lab.ErrNoRelease) {
		tools.Need(t, err)
	}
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
