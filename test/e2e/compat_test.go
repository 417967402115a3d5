//go:build e2e && compat

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/test/lab"
	"github.com/netreap/netreap/test/releases"
	"github.com/netreap/netreap/test/tools"
)

// compatTable gathers the outcome of each part for each pair of releases.
type compatTable struct {
	mu    sync.Mutex
	rows  []string
	cells map[[2]string]string
}

var compatColumns = []string{"traffic", "meaning", "CNI plugin", "checks", "explain", "corpus", "Docker restarts"}

// run runs a part as a subtest. One that -run leaves out gets no cell.
func (c *compatTable) run(t *testing.T, row, column string, part func(*testing.T)) {
	t.Helper()
	t.Run(column, func(t *testing.T) {
		defer func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			if key := [2]string{row, column}; t.Failed() {
				c.cells[key] = "FAILED"
			} else if c.cells[key] == "" {
				c.cells[key] = "passed"
			}
		}()
		part(t)
	})
}

func (c *compatTable) String() string {
	text := "| Cilium, Nomad | " + strings.Join(compatColumns, " | ") + " |\n" + strings.Repeat("|---", 1+len(compatColumns)) + "|\n"
	for _, row := range c.rows {
		text += "| " + row
		for _, column := range compatColumns {
			text += " | " + c.cells[[2]string{row, column}]
		}
		text += " |\n"
	}
	return text
}

// TestCompat runs on the newest patch of each supported Cilium release, and on each supported Nomad, and prints a table.
func TestCompat(t *testing.T) {
	table := &compatTable{cells: map[[2]string]string{}}
	t.Cleanup(func() { t.Log("\n" + table.String()) })
	t.Run("parsers", testEachParserSaysWhatIsRecorded)

	var reference map[string]verdictTable
	t.Run("reference", func(t *testing.T) { reference = measureReference(t) })
	var pairs []lab.Options
	for _, release := range releases.Recorded(t).Releases {
		pairs = append(pairs, lab.Options{Agent: lab.Version(strings.TrimPrefix(release.Version, "v")), Nomad: "1.11"})
	}
	// The raw_exec of Nomad 1.9 needs cgroups with controllers, which no lab node has.
	pairs = append(pairs, lab.Options{Agent: lab.Cilium120, Nomad: "1.9", Docker: true}, lab.Options{Agent: lab.Cilium120, Nomad: "1.7"})
	for _, opts := range pairs {
		row := fmt.Sprintf("%s, %s", opts.Agent, opts.Nomad)
		table.rows = append(table.rows, row)
		t.Run(fmt.Sprintf("%s-nomad-%s", opts.Agent, opts.Nomad), func(t *testing.T) {
			t.Parallel()
			t.Run("host", func(t *testing.T) {
				opts := opts
				opts.AgentFlags = flagsForFirstPackets(opts.Agent)
				s := startSite(t, opts, inEtcd, "--lease-ttl=10s")
				table.run(t, row, "meaning", func(t *testing.T) {
					b := s.startBench(t)
					compareMeaning(t, reference, b.measure(t, b.putInStore))
				})
				table.run(t, row, "checks", func(t *testing.T) { s.step(t, "checks", s.testChecks) })
				table.run(t, row, "explain", func(t *testing.T) { s.step(t, "ways", s.testWaysAgreeWithPackets) })
				table.run(t, row, "CNI plugin", s.testPlugin)
				table.run(t, row, "traffic", s.testTraffic)
				table.run(t, row, "corpus", s.testAgentStartsWithTheCorpus)
			})
			if opts.Agent == lab.Cilium120 {
				table.run(t, row, "Docker restarts", func(t *testing.T) {
					opts.Docker, opts.NomadACL = true, true
					startSite(t, opts, inEtcd).testDockerRestarts(t)
				})
			}
		})
	}
}

// testEachParserSaysWhatIsRecorded builds each release's parser, and runs the test that holds netreap to the record.
func testEachParserSaysWhatIsRecorded(t *testing.T) {
	fresh := filepath.Join(t.TempDir(), "recorded.json")
	for _, args := range [][]string{{"run", "./test/releases/record", fresh}, {"test", "-count=1", "-run=TestInvariant11", "./pkg/policy"}} {
		cmd := exec.CommandContext(t.Context(), "go", args...)
		cmd.Dir = checkoutPath(t, ".")
		require.NoError(t, tools.Run(cmd))
	}
	answers, err := os.ReadFile(fresh)
	require.NoError(t, err)
	require.Equal(t, shippedFile(t, "test/releases/recorded.json"), string(answers))
	t.Logf("%d rules", len(releases.Recorded(t).Rules))
}

// testAgentStartsWithTheCorpus stores every rule of the corpus for a job that does not run. If netreap
// accepted a rule that the agent refuses, the agent would not start, or would not confirm its rules.
func (s *site) testAgentStartsWithTheCorpus(t *testing.T) {
	node, flags := s.Nodes[1], []string{"--enable-l7-proxy=true"}
	for minor, flag := range map[int]string{16: "--enable-node-selector-labels", 19: "--enable-extended-ip-protocols"} {
		if node.Version.Minor() >= minor {
			flags = append(flags, flag)
		}
	}
	restartAgent(t, node, flags...)
	rules := releases.Recorded(t).Rules
	for i, rule := range rules {
		var fields map[string]json.RawMessage
		require.NoError(t, json.Unmarshal(rule.JSON, &fields))
		for _, subject := range []string{"endpointSelector", "nodeSelector"} {
			if string(fields[subject]) == "{}" {
				fields[subject] = json.RawMessage(jobSelector("nobody"))
			}
		}
		text, err := json.Marshal(fields)
		require.NoError(t, err)
		s.putKey(t, fmt.Sprint(keys.Folder(keys.Policies), "corpus-", i), string(text))
	}
	// A node that refuses a part of what reaches it at once keeps the canary's last port open, so sync would not do.
	catchUp := func() {
		s.putKey(t, keys.Folder(keys.Policies)+"canary", ruleList(s.nextCanary()))
		awaitVerdicts(t, passes(s.Hub, s.canaries[1], s.canaryPort))
	}
	catchUp()
	// As the shipped unit does, prepare comes before each start, and a start that fails is tried again.
	require.NoError(t, node.Agent.Stop())
	prepare := append([]string{"policy", "prepare", "--agent-version", string(node.Version)}, flags...)
	var failure error
	for range 2 {
		if _, failure = node.Netreap(t.Context(), prepare...); failure == nil {
			if failure = node.Agent.Start(t.Context()); failure == nil {
				break
			}
		}
		t.Log(failure)
	}
	require.NoError(t, failure)
	catchUp()
	awaitThat(t, "the rules with DNS names", func() error {
		listed, err := node.Dbg(t.Context(), "policy", "get")
		return errors.Join(err, findLine(listed, []string{"*.a.b"}))
	})
	var taken int
	awaitThat(t, "the node's report", func() error {
		status, _, err := answerOf[struct {
			Report struct {
				Policies int
				Faults   []struct{ Kind string }
			}
		}](node.Netreap(t.Context(), "status", "-o", "json"))
		for _, fault := range status.Report.Faults {
			// The corpus has rules for a host firewall, which is off.
			if fault.Kind != "rule-void" {
				return fmt.Errorf("it has the fault %s", fault.Kind)
			}
		}
		if taken = status.Report.Policies; err == nil && taken < len(rules)/4 {
			return fmt.Errorf("it has only %d policies", taken)
		}
		return err
	})
	t.Logf("the agent has %d policies, with %d rules in the corpus", taken, len(rules))
}
