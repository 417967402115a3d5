//go:build promises

package promises

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/test/servers"
)

func kvstoreFlags(settings store.Settings) []string {
	options, _ := json.Marshal(settings.Options) // They are strings.
	return []string{"--kvstore=" + settings.Kind, "--kvstore-opts=" + string(options)}
}

// leaves lists each value in some JSON, with its path.
func leaves(t *testing.T, path string, text json.RawMessage) (all []string) {
	var object map[string]json.RawMessage
	var list []json.RawMessage
	switch text = bytes.TrimSpace(text); {
	case bytes.HasPrefix(text, []byte("{")):
		require.NoError(t, json.Unmarshal(text, &object))
		for key, value := range object {
			all = append(all, leaves(t, path+"."+key, value)...)
		}
	case bytes.HasPrefix(text, []byte("[")):
		require.NoError(t, json.Unmarshal(text, &list))
		all = append(all, fmt.Sprintf("%s has %d", path, len(list)))
		for i, value := range list {
			all = append(all, leaves(t, fmt.Sprintf("%s[%d]", path, i), value)...)
		}
	default:
		require.True(t, json.Valid(text), "%s: %q", path, text)
		all = append(all, path+" = "+string(text))
	}
	return all
}

// assertSame wants the release's exit status, and every value of its JSON, from the checkout, which may add fields.
func assertSame(t *testing.T, released, current netreap, args ...string) {
	t.Helper()
	args = append(args, "-o", "json")
	before, statusBefore, stderr := released.try(t, args...)
	require.NotEmpty(t, before, "%q: %s", args, stderr)
	after, statusAfter, stderr := current.try(t, args...)
	assert.Equal(t, statusBefore, statusAfter, "%q: %s", args, stderr)
	has := leaves(t, "", []byte(after))
	assert.Empty(t, slices.DeleteFunc(leaves(t, "", []byte(before)), func(leaf string) bool { return slices.Contains(has, leaf) }), "%q gives\n%s", args, after)
}

func allowing(job string, port int) string {
	return fmt.Sprintf(`{"description": "für %s", "endpointSelector": {"matchLabels": {"netreap:nomad.job_id": %[1]q}},
		"ingress": [{"fromEndpoints": [{"matchLabels": {"netreap:nomad.job_id": "web"}}], "toPorts": [{"ports": [{"port": "%d", "protocol": "TCP"}]}]}]}`, job, port)
}

// TestWhatTheReleaseStoredOpensWhole leaves a node's policy files to TestUpgrade, which has a real agent.
func TestWhatTheReleaseStoredOpensWhole(t *testing.T) {
	for _, kind := range []string{"etcd", "consul", "nomad"} {
		t.Run(kind, func(t *testing.T) {
			settings, nomad := servers.Etcd(t), servers.Nomad(t)
			if kind == "consul" {
				settings = servers.Consul(t)
			}
			kv, kvstore := servers.Open(t, settings), kvstoreFlags(settings)
			released, current := builds(t, "NOMAD_ADDR="+nomad.Address)
			where, leading := kvstore, kvstore
			if kind == "nomad" {
				where, leading = append(slices.Clip(kvstore), "--policy-store=nomad"), append(slices.Clip(kvstore), "--nomad-variables")
			}
			policy := func(args ...string) []string { return slices.Concat([]string{"policy"}, args, where) }
			file := filepath.Join(t.TempDir(), "policy.json")
			apply := func(n netreap, name string, port int) {
				require.NoError(t, os.WriteFile(file, []byte(allowing(filepath.Base(name), port)), 0o600))
				n.run(t, policy("apply", "--name", name, file)...)
			}

			// The release stores each of its formats.
			leader := released.lead(t, leading...)
			for port := range 12 {
				apply(released, "shop/db", 5000+port)
			}
			apply(released, "cache", 6379)
			apply(released, "cache", 6380)
			released.run(t, policy("rollback", "cache")...)
			apply(released, "gone", 1)
			released.run(t, policy("delete", "gone")...)
			ops := []store.Op{{Key: "netreap.io/policy", Value: []byte("[" + allowing("single", 80) + "]")}}
			for i, job := range []string{"web", "db", "cache", "single"} {
				labels := "netreap:nomad.job_id=" + job + ";netreap:nomad.namespace=default;netreap:nomad.task_group_id=main;"
				ops = append(ops, identityOps(settings.Kind, 1000+i, labels)...)
			}
			require.NoError(t, kv.Commit(t.Context(), nil, ops))
			claim := func(n netreap, node string) string {
				return n.run(t, append([]string{"ipam", "claim", "--ipv4-pool=10.200.0.0/16", "--node-name=" + node}, kvstore...)...)
			}
			claim(released, "one")
			claimed := claim(released, "two")
			require.Contains(t, claimed, "10.200.")
			explain := func(to string, port int) []string {
				return append([]string{"explain", "--from=default/web", "--to=default/" + to, fmt.Sprint("--port=", port)}, where...)
			}
			require.Eventually(t, func() bool {
				stdout, _, _ := released.try(t, append([]string{"status", "--cluster"}, where...)...)
				_, status, _ := released.try(t, explain("cache", 6379)...)
				return status == 0 && strings.Contains(stdout, "cache") && !strings.Contains(stdout, "gone")
			}, time.Minute, 200*time.Millisecond, "the mirror")
			leader.stop()

			compare := func() {
				t.Helper()
				for _, args := range [][]string{
					policy("list"), policy("get", "shop/db"), policy("get", "shop/db", "--at=5"), policy("get", "cache"), policy("get", "gone", "--at=1"),
					policy("history", "shop/db"), policy("history", "cache"), policy("history", "gone"),
					append([]string{"ipam", "list"}, kvstore...), append([]string{"status", "--cluster"}, where...),
					explain("db", 5011), explain("db", 5010), explain("cache", 6379), explain("single", 80), explain("single", 81),
				} {
					assertSame(t, released, current, args...)
				}
			}
			compare()

			t.Log("a new leader leaves it all as it is")
			stored := func() (values []string) {
				for _, prefix := range []string{"netreap/policies/", "netreap/history/", "netreap/ipam/", "netreap/variables/v1/default/default/", "netreap.io/"} {
					entries, _, err := kv.List(t.Context(), prefix)
					require.NoError(t, err)
					for _, entry := range entries {
						values = append(values, fmt.Sprint(entry.Key, entry.Revision, string(entry.Value)))
					}
				}
				return values
			}
			before := stored()
			leader = current.lead(t, leading...)
			compare()
			assert.Equal(t, before, stored())

			t.Log("the checkout goes on from there, and the release can go back")
			current.run(t, policy("rollback", "gone")...)
			assert.Equal(t, released.run(t, policy("get", "gone", "--at=1")...), released.run(t, policy("get", "gone")...))
			apply(current, "cache", 6381)
			assert.Equal(t, claimed, claim(current, "two"), "a node keeps the range that the release gave it")
			leader.stop()
			released.run(t, policy("rollback", "cache")...)
			assert.Contains(t, current.run(t, policy("get", "cache")...), `"6379"`)
			compare()
		})
	}
}

// identityOps writes an identity in use, as an agent would.
func identityOps(kind string, number int, labels string) []store.Op {
	if kind == "consul" {
		labels = base64.URLEncoding.EncodeToString([]byte(labels))
	}
	return []store.Op{
		{Key: fmt.Sprint("cilium/state/identities/v1/id/", number), Value: []byte(labels)},
		{Key: "cilium/state/identities/v1/value/" + labels + "/192.0.2.1", Value: fmt.Append(nil, number)},
	}
}
