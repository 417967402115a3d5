package offline

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policydir"
)

const (
	samples = "../../pkg/policy/testdata/"
	byName  = `[{"endpointSelector":{},"egress":[{"toFQDNs":[{"matchName":"example.com"}]}]}]`
)

func run(stdin string, args ...string) (stdout, stderr string, err error) {
	root := &cobra.Command{SilenceErrors: true, SilenceUsage: true}
	root.AddCommand(PolicyCommands()...)
	root.AddCommand(&cobra.Command{Use: "migrate", RunE: func(cmd *cobra.Command, args []string) error { return MigrateFile(cmd, args[0]) }})
	var out, errOut strings.Builder
	root.SetIn(strings.NewReader(stdin))
	root.SetOut(&out)
	root.SetErr(&errOut)
	root.SetArgs(args)
	err = root.Execute()
	return out.String(), errOut.String(), err
}

func sample(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(samples + name)
	require.NoError(t, err)
	return string(data)
}

func TestValidateReportsEveryFile(t *testing.T) {
	stdout, stderr, err := run("{endpointSelector: {}}", "validate", samples+"refused/typo.json", "gone\x1b", samples+"same/list.yaml", "-")
	require.ErrorIs(t, err, cli.ErrReported)
	assert.Equal(t, samples+"same/list.yaml: valid, 2 rules\nstandard input: valid, 1 rule\n", stdout)
	assert.Contains(t, stderr, "refused/typo.json: line 17: ")
	assert.Contains(t, stderr, `"gone\x1b": no such file or directory`)
	assert.Contains(t, stderr, "standard input: warning: line 1: the rule has no ingress")

	stdout, _, err = run(byName, "validate", "-o", "json", "--enable-l7-proxy=false", "-")
	require.ErrorIs(t, err, cli.ErrReported)
	assert.JSONEq(t, `[{"file":"-","rules":1,"error":"[0].egress[0]: toFQDNs needs the agent flag --enable-l7-proxy, which is off"}]`, stdout)
}

func TestWrongUsage(t *testing.T) {
	for _, args := range [][]string{{"validate"}, {"render", "a", "b"}, {"prepare", "a"}, {"render", "--agent-version", "1.14", "-"}, {"validate", "--agent-version", "1.200", "-"}} {
		_, _, err := run("[]", args...)
		assert.ErrorAs(t, err, new(cli.UsageError), args)
	}
}

func TestRender(t *testing.T) {
	stdout, _, err := run("", "render", "--agent-version", "v1.15.19", samples+"same/powershell.json")
	require.NoError(t, err)
	assert.Equal(t, sample(t, "same/clean.json"), stdout)

	stdout, _, err = run("{endpointSelector: {}, ingress: [{fromEndpoints: [{}]}]}", "render", "--scope", "team", "--translate", "-")
	require.NoError(t, err)
	assert.Equal(t, 2, strings.Count(stdout, `"netreap:nomad.namespace": "team"`))
	assert.Contains(t, stdout, "NotIn")

	_, _, err = run(strings.Repeat(" ", policy.MaxSize+1), "render", "-")
	require.EqualError(t, err, "standard input: it is larger than the limit of 4 MiB")
}

func TestMigrateFile(t *testing.T) {
	stdout, stderr, err := run("", "migrate", samples+"migrate/ignored-fields.json")
	require.NoError(t, err)
	assert.JSONEq(t, sample(t, "migrate/enforced.json"), stdout)
	assert.Contains(t, stderr, "port 5432 is open to every source")

	_, stderr, err = run(stdout, "migrate", "-")
	require.NoError(t, err)
	assert.Contains(t, stderr, "needs no migration")

	_, _, err = run("", "migrate", samples+"refused/bad-cidr.json")
	require.ErrorContains(t, err, "bad-cidr.json: the older Netreap did not enforce it: line 37")
}

func TestPrepare(t *testing.T) {
	path := filepath.Join(t.TempDir(), "policies")
	_, _, err := run("", "prepare", "--policy-dir", path)
	require.NoError(t, err)
	require.DirExists(t, path)

	dir, err := policydir.Open(path)
	require.NoError(t, err)
	dir.Set(policydir.Record{ID: "dns", Rules: []byte(byName)})
	_, err = dir.Flush(policy.Newest())
	require.NoError(t, err)
	broken := filepath.Join(path, "netreap-00.yaml")
	require.NoError(t, os.WriteFile(broken, []byte("{"), 0o600))

	stdout, stderr, err := run("", "prepare", "--policy-dir", path, "--enable-l7-proxy=false")
	require.NoError(t, err)
	assert.Equal(t, path+": ready for agent 1.20, 1 policy, 2 files written\n", stdout)
	assert.Contains(t, stderr, "policy dns is narrowed: [0].egress[0]: toFQDNs needs")
	assert.Contains(t, stderr, "netreap-00.yaml is damaged")
	assert.FileExists(t, broken+".damaged")
	data, err := os.ReadFile(broken)
	require.NoError(t, err)
	_, err = policy.ReadManifest(data, policy.Newest())
	require.NoError(t, err)
}

func TestANewerAgentCountsAsTheNewest(t *testing.T) {
	_, stderr, err := run("", "prepare", "--agent-version", "1.21", "--policy-dir", t.TempDir())
	require.NoError(t, err)
	assert.Contains(t, stderr, "counts as 1.20")
}
