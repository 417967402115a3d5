package settings

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"
)

func fill(t *testing.T, name, content string, args ...string) (*pflag.FlagSet, error) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile(filepath.Clean(name), []byte(content), 0o600))
	operator := pflag.NewFlagSet("", pflag.ContinueOnError)
	for _, name := range []string{FileFlag, "role", "kvstore", "kvstore-opts", "cluster-name", "policy-dir"} {
		operator.String(name, "", "")
	}
	operator.StringSlice("labels", nil, "")
	operator.Bool("debug", false, "")
	command := pflag.NewFlagSet("", pflag.ContinueOnError)
	command.AddFlagSet(operator)
	command.Bool("prune", false, "")
	require.NoError(t, command.Parse(append(args, "--config", name)))
	return command, Fill(command, operator)
}

func TestFlagThenEnvironmentThenFile(t *testing.T) {
	t.Setenv("NETREAP_ROLE", "env")
	t.Setenv("NETREAP_KVSTORE", "env")
	t.Setenv("NETREAP_PRUNE", "true")
	flags, err := fill(t, "c.yaml", "\ufeffrole: file\r\nkvstore: file\r\ncluster-name: 1.10\r\nlabels: ['a{1,2}', b]\r\nkvstore-opts: {etcd.qps: 5}\r\n", "--role=flag")
	require.NoError(t, err)
	for name, want := range map[string][2]string{
		"role": {"flag", "flag"}, "kvstore": {"env", "NETREAP_KVSTORE"}, "cluster-name": {"1.10", "c.yaml:3"},
		"labels": {`["a{1,2}",b]`, "c.yaml:4"}, "kvstore-opts": {`{"etcd.qps":"5"}`, "c.yaml:5"},
		"policy-dir": {"", "default"}, "prune": {"false", "default"},
	} {
		flag := flags.Lookup(name)
		require.Equal(t, want, [2]string{flag.Value.String(), Origin(flag)}, name)
	}
}

func TestJSONEscapes(t *testing.T) {
	flags, err := fill(t, "c.json", "{\n\t"+`"policy-dir": "\/\ud83d\ude00\\u0041\""}`)
	require.NoError(t, err)
	require.Equal(t, "/\U0001F600\\u0041\"", flags.Lookup("policy-dir").Value.String())
}

func TestABadFileNamesTheLine(t *testing.T) {
	for _, c := range []struct{ name, content, want string }{
		{"c.yaml", "role: a\nkvstor: b", `c.yaml:2: the setting "kvstor" is unknown; the nearest is "kvstore"`},
		{"c.yaml", "role: a\n---\nrole: b", "c.yaml:3: role appears twice"},
		{"c.yaml", "\ndebug: maybe", "c.yaml:2: debug must be of type bool"},
		{"c.yaml", "role: [a]", "c.yaml:1: role takes one value"},
		{"c.yaml", `role = "a"`, "c.yaml:1: expected settings"},
		{"c.json", "\nrole: a", "c.json:2: the name says JSON"},
		{"c.hcl", "", "ends in .yaml"},
	} {
		_, err := fill(t, c.name, c.content)
		require.ErrorContains(t, err, c.want)
	}
}
