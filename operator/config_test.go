package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestConfigShowsOriginsAndHidesSecrets(t *testing.T) {
	file := filepath.Join(t.TempDir(), "netreap.yaml")
	require.NoError(t, os.WriteFile(file, []byte("role: node\ngc-grace: 1m\ngc-limit: 1\nkvstore-opts: {etcd.address: 'https://me:s3cret@etcd:2379', etcd.password: s3cret}\n"), 0o600))
	t.Setenv("CILIUM_SOCK", filepath.Join(t.TempDir(), "none"))
	t.Setenv("NETREAP_GC_GRACE", "2m")
	t.Setenv("NETREAP_GC_LIMIT", "2")
	t.Setenv("NOMAD_TOKEN", "s3cret")
	t.Setenv("CONSUL_HTTP_ADDR", "me:s3cret@consul:8500")
	t.Setenv("NETREAP_POLICY_STORE_OPTS", "{s3cret")
	for _, format := range []string{"json", "text"} {
		var out strings.Builder
		root := newRoot()
		root.SetOut(&out)
		root.SetErr(&out)
		root.SetArgs([]string{"config", "--config", file, "--gc-limit=3", "-o", format})
		err := root.Execute()
		require.ErrorContains(t, err, "not a JSON object")
		assert.NotContains(t, out.String()+err.Error(), "s3cret")
		for _, row := range []string{"role node " + file + ":1", "gc-grace 2m0s NETREAP_GC_GRACE", "gc-limit 3 flag", "lease-ttl 15s default", `NOMAD_TOKEN \(hidden\) environment`} {
			assert.Regexp(t, strings.ReplaceAll(row, " ", `(?: +|",\s+"\w+": ")`), out.String())
		}
	}
}
