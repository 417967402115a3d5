package diagnose_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	consulapi "github.com/hashicorp/consul/api"
	nomadapi "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/diagnose"
	"github.com/netreap/netreap/test/servers"
)

// everyRole needs every right.
func everyRole(t *testing.T) diagnose.Target {
	return diagnose.Target{
		Agent: agent.NewClient(filepath.Join(t.TempDir(), "none")), Campaigns: true, Variables: true, Records: true, JobPolicies: true, Sources: sources, Nomad: absentNomad(t),
	}
}

func requireLacks(t *testing.T, right string, found []diagnose.Finding) {
	t.Helper()
	require.NotEmpty(t, found, right)
	for _, f := range found {
		assert.Equal(t, diagnose.ACL, f.Check, f.Problem)
		assert.Contains(t, f.Subject, right)
	}
}

func TestEachMissingNomadRight(t *testing.T) {
	server := servers.StartNomad(t, servers.Options{Auth: true})
	shipped, err := os.ReadFile("../../nomad/acl/nomad.hcl")
	require.NoError(t, err)
	with := func(rules, nodeID string) []diagnose.Finding {
		_, err := server.Client.ACLPolicies().Upsert(&nomadapi.ACLPolicy{Name: "netreap", Rules: rules}, nil)
		require.NoError(t, err)
		token, _, err := server.Client.ACLTokens().Create(&nomadapi.ACLToken{Type: "client", Policies: []string{"netreap"}}, nil)
		require.NoError(t, err)
		target := everyRole(t)
		target.Nomad, target.NomadNodeID = nomadClient(t, server.Address, token.SecretID, servers.Certificates{}), nodeID
		return about(t, "Nomad", target)
	}
	assert.Empty(t, with(string(shipped), "known"))
	requireLacks(t, "agent:read", with(string(shipped), ""))
	for right, edit := range map[string][2]string{
		"read-job":           {`"read-job"`, `"list-jobs"`},
		"node:read":          {`policy = "read"`, `policy = "deny"`},
		"variables":          {`["list", "read"]`, `["list"]`},
		"in every namespace": {`namespace "*"`, `namespace "default"`},
	} {
		requireLacks(t, right, with(strings.Replace(string(shipped), edit[0], edit[1], 1), "known"))
	}
}

// shippedKeys are the rules of the shipped Consul policy: each line, its kind, its key and its right.
func shippedKeys(t *testing.T) [][]string {
	shipped, err := os.ReadFile("../../nomad/acl/consul.hcl")
	require.NoError(t, err)
	rules := regexp.MustCompile(`(?m)^(\w+) "(.*)" \{ policy = "(\w+)" \}$`).FindAllStringSubmatch(string(shipped), -1)
	require.Greater(t, len(rules), 10)
	return rules
}

func TestEachMissingConsulRight(t *testing.T) {
	server, rules := servers.StartConsul(t, servers.Options{Auth: true}), shippedKeys(t)
	without := func(missing int) []diagnose.Finding {
		var text string
		for i, rule := range rules {
			if i != missing {
				text += rule[0] + "\n"
			}
		}
		policy, _, err := server.Client.ACL().PolicyCreate(&consulapi.ACLPolicy{Name: fmt.Sprint("without", missing), Rules: text}, nil)
		require.NoError(t, err)
		token, _, err := server.Client.ACL().TokenCreate(&consulapi.ACLToken{Policies: []*consulapi.ACLTokenPolicyLink{{ID: policy.ID}}}, nil)
		require.NoError(t, err)
		t.Setenv("CONSUL_HTTP_TOKEN", token.SecretID)
		target := everyRole(t)
		target.KVStore = server.Settings
		return about(t, "Consul", target)
	}
	assert.Empty(t, without(-1))
	for i, rule := range rules {
		if rule[1] == "session_prefix" {
			rule[2] = "sessions"
		} else if rule[1] == "service_prefix" {
			// Consul leaves out the checks that a token may not see, and gives no error to probe for.
			continue
		}
		requireLacks(t, rule[2], without(i))
	}
	left, _, err := server.Client.KV().Keys("", "", nil)
	require.NoError(t, err)
	assert.Empty(t, left, "the probes write nothing")
}

func TestEachMissingEtcdRight(t *testing.T) {
	ctx, server := t.Context(), servers.StartEtcd(t, servers.Options{Auth: true})
	_, user := server.Client.UserAdd(ctx, "netreap", "password")
	_, role := server.Client.RoleAdd(ctx, "netreap")
	_, grant := server.Client.UserGrantRole(ctx, "netreap", "netreap")
	require.NoError(t, errors.Join(user, role, grant))
	rights := map[string]clientv3.PermissionType{}
	permit := func(key string, right clientv3.PermissionType) {
		_, err := server.Client.RoleGrantPermission(ctx, "netreap", key, clientv3.GetPrefixRangeEnd(key), right)
		require.NoError(t, err)
	}
	for _, rule := range shippedKeys(t) {
		if key := rule[2]; key != "" {
			rights[key] = clientv3.PermissionType(clientv3.PermRead)
			if rule[3] == "write" {
				rights[key] = clientv3.PermissionType(clientv3.PermReadWrite)
			}
			permit(key, rights[key])
		}
	}
	before, err := server.Client.Put(ctx, "cilium/.heartbeat", "now")
	require.NoError(t, err)
	target := everyRole(t)
	target.KVStore = server.As("netreap", "password")
	assert.Empty(t, about(t, "etcd", target))
	for key, right := range rights {
		if right == clientv3.PermissionType(clientv3.PermRead) {
			permit(key, clientv3.PermissionType(clientv3.PermWrite))
		} else {
			permit(key, clientv3.PermissionType(clientv3.PermRead))
		}
		requireLacks(t, key, about(t, "etcd", target))
		permit(key, right)
	}
	after, err := server.Client.Get(ctx, "cilium/.heartbeat")
	require.NoError(t, err)
	assert.Equal(t, before.Header.Revision, after.Header.Revision, "the probes write nothing")
}
