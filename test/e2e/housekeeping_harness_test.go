//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/test/lab"
)

// estate is a lab whose operators run outside Nomad, so that they outlive a
// client and can be pointed at any Nomad. Its leader is on the hub.
type estate struct {
	*site
	nomadIDs  map[*lab.Node]string
	operators []*lab.Daemon
	spawned   int
}

var briskSweeps = []string{"--gc-interval=300ms", "--gc-grace=2s", "--range-quarantine=1s"}

// spawn starts an operator that uses the Nomad at address. On the hub it takes the cluster role.
func (e *estate) spawn(t *testing.T, host *lab.Host, address, token string, args ...string) *lab.Daemon {
	t.Helper()
	binary, err := e.Binary()
	require.NoError(t, err)
	e.spawned++
	argv := []string{"env", "NOMAD_ADDR=" + address, "NOMAD_TOKEN=" + token, binary, "--lease-ttl=10s", "--metrics-address=off", "--api-address=off"}
	if host == e.Hub {
		argv = slices.Concat(argv, []string{"--role=cluster", "--cluster-name=prod"}, storeByAddress(e.Options().KVStore))
	}
	operator, err := host.Spawn(fmt.Sprint("netreap-", e.spawned), append(argv, args...)...)
	require.NoError(t, err)
	e.operators = append(e.operators, operator)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%s:\n%s", operator, operator.Log())
		}
	})
	return operator
}

func (e *estate) stopOperators(t *testing.T) {
	t.Helper()
	for _, operator := range e.operators {
		require.NoError(t, operator.Stop())
	}
	e.operators = nil
}

// operate replaces the operators with one on each of the nodes, and then a leader.
func (e *estate) operate(t *testing.T, nodes []*lab.Node, address, token string, args ...string) {
	t.Helper()
	e.stopOperators(t)
	for _, node := range nodes {
		e.spawn(t, node.Host, address, token, append([]string{"--role=node", "--nomad-node-id=" + e.nomadIDs[node]}, args...)...)
	}
	awaitThat(t, "the nodes' reports", func() error {
		if got := e.revisions(t, keys.Cluster("prod").Reports()); len(got) != len(nodes) {
			return fmt.Errorf("there are %v", got)
		}
		return nil
	})
	e.spawn(t, e.Hub, address, token, args...)
}

// revisions lists a prefix of the kvstore with the revision at which each key was
// created, so that a key that was removed and put back differs.
func (e *estate) revisions(t *testing.T, prefix string) map[string]uint64 {
	t.Helper()
	found := map[string]uint64{}
	if e.home == inConsul {
		pairs, _, err := e.Consul.KV().List(prefix, &consul.QueryOptions{RequireConsistent: true})
		require.NoError(t, err)
		for _, pair := range pairs {
			found[pair.Key] = pair.CreateIndex
		}
		return found
	}
	response, err := e.Etcd.Get(t.Context(), prefix, clientv3.WithPrefix())
	require.NoError(t, err)
	for _, pair := range response.Kvs {
		found[string(pair.Key)] = uint64(pair.CreateRevision)
	}
	return found
}

func (e *estate) awaitGone(t *testing.T, key string) {
	t.Helper()
	awaitThat(t, "the removal of "+key, func() error {
		if _, there := e.revisions(t, key)[key]; there {
			return errors.New("it is there")
		}
		return nil
	})
}

// token makes a Nomad token with these ACL rules.
func (e *estate) token(t *testing.T, name, rules string) string {
	t.Helper()
	_, err := e.Nomad.ACLPolicies().Upsert(&nomad.ACLPolicy{Name: name, Rules: rules}, nil)
	require.NoError(t, err)
	token, _, err := e.Nomad.ACLTokens().Create(&nomad.ACLToken{Type: "client", Policies: []string{name}}, nil)
	require.NoError(t, err)
	return token.SecretID
}

// otherNomad starts a Nomad server with no state, and returns its address.
// expect is its bootstrap_expect, so with more than 1 it never has a leader.
func (e *estate) otherNomad(t *testing.T, expect int) string {
	t.Helper()
	port := 5000 + 10*expect
	config := filepath.Join(e.Hub.Dir, fmt.Sprint("other-", expect, ".hcl"))
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, `
data_dir = "/var/lib/nomad-%[1]d"
bind_addr = %[2]q
disable_update_check = true
ports {
  http = %[1]d
  rpc = %[3]d
  serf = %[4]d
}
consul {
  auto_advertise = false
  server_auto_join = false
}
server {
  enabled = true
  bootstrap_expect = %[5]d
}`, port, lab.HubIP, port+1, port+2, expect), 0o600))
	server, err := e.Hub.Spawn(fmt.Sprint("other-nomad-", expect), "nomad", "agent", "-config", config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, server.Kill()) })
	return fmt.Sprintf("http://%s:%d", lab.HubIP, port)
}
