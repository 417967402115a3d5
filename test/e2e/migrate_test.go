//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/cilium/cilium/api/v1/models"
	consul "github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/test/lab"
)

const sharedRange = "10.77.0.0/16"

// olderSite is Cilium 1.15 on Consul, with one address range for all nodes. The
// first node is as the Netreap with a single key left it, and the second as the
// one with a key for each policy did.
type olderSite struct {
	*lab.Lab
	// peer is the older Netreap on the second node, if NETREAP_BENCH_PEER names its binary.
	peer *lab.Daemon
	// ledger and friend are on the first node, web and stranger on the second.
	ledger, friend, web, stranger lab.Alloc
}

// TestMigration follows docs/migrating.md.
func TestMigration(t *testing.T) {
	s := &olderSite{Lab: lab.Start(t, lab.Options{
		Agent: lab.Cilium115, KVStore: lab.Consul, CNIConfig: lab.PlainCNI,
		Range: func(context.Context, *lab.Node) (netip.Prefix, error) { return netip.ParsePrefix(sharedRange) },
	})}
	s.setUp(t)
	// Each stage starts from what the one before it left, so the first failure ends the test.
	_ = t.Run("to-netreap", s.testToNetreap) && t.Run("tidy-policies", s.testTidyPolicies) &&
		t.Run("to-etcd-and-1.20", s.testToEtcd) && t.Run("way-back", s.testWayBack)
}

func (s *olderSite) jobs() []lab.Job {
	return []lab.Job{
		{ID: "ledger", Node: s.Nodes[0]}, {ID: "friend", Node: s.Nodes[0], Meta: map[string]string{"tier": "gold"}},
		{ID: "web", Node: s.Nodes[1]}, {ID: "stranger", Node: s.Nodes[1]},
	}
}

func (s *olderSite) findJobs(t *testing.T) {
	t.Helper()
	all, err := s.Allocs(t.Context(), s.jobs()...)
	require.NoError(t, err)
	s.ledger, s.friend, s.web, s.stranger = all[0], all[1], all[2], all[3]
}

// olderPolicy opens portA to the gold tier. Its author meant portB for the host
// alone and wrote fromEntity, which agents ignore: so portB is open to all but
// the job that is denied it.
func olderPolicy(subject, denied string) string {
	return fmt.Sprintf(`[{"endpointSelector": %s,
  "ingress": [{"fromEndpoints": [{"matchLabels": {"nomad:tier": "gold"}}], %s}, {"fromEntity": ["host"], %s}],
  "ingressDeny": [{"fromEndpoints": [%s], %[3]s}]}]`, jobSelector(subject), toPort(portA), toPort(portB), jobSelector(denied))
}

func (s *olderSite) verdicts() []lab.Expectation {
	return []lab.Expectation{
		passes(s.friend, s.web, portA), blocked(s.stranger, s.web, portA), passes(s.stranger, s.web, portB), blocked(s.ledger, s.web, portB),
		passes(s.friend, s.ledger, portA), blocked(s.stranger, s.ledger, portA), passes(s.stranger, s.ledger, portB), blocked(s.web, s.ledger, portB),
	}
}

func (s *olderSite) setUp(t *testing.T) {
	single, keyed := olderPolicy("ledger", "web"), olderPolicy("web", "ledger")
	for key, value := range map[string]string{keys.SinglePolicy: single, keys.Policies + "/web": keyed} {
		_, err := s.Consul.KV().Put(&consul.KVPair{Key: key, Value: []byte(value)}, nil)
		require.NoError(t, err)
	}
	for _, job := range s.jobs() {
		require.NoError(t, s.Submit(t.Context(), s.Spec(job)))
	}
	s.findJobs(t)
	s.sendAsOlder(t, s.Nodes[0], single, s.ledger, s.friend)
	if binary := os.Getenv("NETREAP_BENCH_PEER"); binary != "" {
		var err error
		s.peer, err = s.Nodes[1].Spawn("older", binary, "-debug", "-p", keys.Policies)
		require.NoError(t, err)
	} else {
		labelled := `[{"labels": [{"source": "netreap", "key": "cilium.policy.name", "value": "web"}], ` + strings.TrimPrefix(keyed, "[{")
		s.sendAsOlder(t, s.Nodes[1], labelled, s.web, s.stranger)
	}
	awaitVerdicts(t, s.verdicts()...)
}

// sendAsOlder sends a node's agent what the older Netreap sent it.
func (s *olderSite) sendAsOlder(t *testing.T, node *lab.Node, rules string, allocs ...lab.Alloc) {
	installFile(t, node.Host, "/run/rules.json", rules)
	_, err := node.Dbg(t.Context(), "policy", "import", "/run/rules.json")
	require.NoError(t, err)
	agent, err := node.AgentClient()
	require.NoError(t, err)
	for _, alloc := range allocs {
		labels := []string{"netreap:nomad.job_id=" + alloc.Job, "netreap:nomad.namespace=default", "netreap:nomad.task_group_id=" + alloc.Group}
		if alloc == s.friend {
			labels = append(labels, "nomad:tier=gold")
		}
		awaitThat(t, "the labels of "+alloc.String(), func() error {
			return agent.EndpointPatch("container-id:"+alloc.ID, &models.EndpointChangeRequest{
				ContainerID: alloc.ID, Labels: labels, State: models.EndpointStateWaitingDashForDashIdentity.Pointer(),
			})
		})
	}
}

// tokenFile holds a Consul token with a shipped policy, and no right to any other key.
func (s *olderSite) tokenFile(t *testing.T, name string) string {
	policy, _, err := s.Consul.ACL().PolicyCreate(&consul.ACLPolicy{Name: name, Rules: shippedFile(t, "nomad/acl/"+name+".hcl") + `key_prefix "" { policy = "deny" }`}, nil)
	require.NoError(t, err)
	token, _, err := s.Consul.ACL().TokenCreate(&consul.ACLToken{Policies: []*consul.ACLTokenPolicyLink{{ID: policy.ID}}}, nil)
	require.NoError(t, err)
	path := s.Dir + "/" + name + ".token"
	require.NoError(t, os.WriteFile(path, []byte(token.SecretID), 0o600))
	return path
}

func (s *olderSite) author(t *testing.T, script string) string {
	t.Helper()
	return shellOn(t, s.Hub, "export NETREAP_KVSTORE=consul CONSUL_HTTP_TOKEN_FILE="+s.Dir+"/consul-author.token\n"+script)
}

// awaitReports waits until `netreap policy status` says this of both nodes.
func (s *olderSite) awaitReports(t *testing.T, flags, state string) {
	t.Helper()
	awaitThat(t, "both nodes' reports", func() error {
		out, err := s.Hub.Run(t.Context(), "sh", "-c", "netreap policy status"+flags)
		if len(regexp.MustCompile(`(?m)^node\d +`+state+`$`).FindAllString(out, -1)) != len(s.Nodes) {
			return errors.Join(err, errors.New(out))
		}
		return nil
	})
}

func (s *olderSite) testToNetreap(t *testing.T) {
	s.OperatorEnv = map[string]string{consul.HTTPTokenFileEnvName: s.tokenFile(t, "consul")}
	s.tokenFile(t, "consul-author")
	// The scripts find netreap on the hub's PATH once it is built.
	_, err := s.Binary()
	require.NoError(t, err)
	holdVerdicts(t, s.verdicts(), func() {
		if s.peer != nil {
			require.NoError(t, s.peer.Stop())
		}
		require.NoError(t, s.RunOperator(t.Context(), "-debug", "--cilium-cidr", sharedRange, "-e", "ignore", "-k", keys.SinglePolicy, "-p", keys.Policies))
		// "Refusing" is for the unknown fields: those policies are enforced as the older Netreap did.
		s.awaitReports(t, " --kvstore consul", `1\.15.* 2 +refusing`)
		awaitThat(t, "the leader's keys", func() error {
			_, err := s.Hub.Run(t.Context(), "consul", "kv", "get", "cilium/cluster-config/default")
			return err
		})
	})
	for _, node := range s.Nodes {
		require.NotContains(t, node.OperatorLog(), "denied")
	}
}

func (s *olderSite) testTidyPolicies(t *testing.T) {
	holdVerdicts(t, s.verdicts(), func() {
		s.author(t, `netreap policy migrate --wait
consul kv get netreap.io/policy | netreap policy migrate -f - | netreap policy apply --agent-version 1.15 --name main --wait -
consul kv delete netreap.io/policy`)
		for _, node := range s.Nodes {
			awaitLogLine(t, node, "Removing a policy", keys.SinglePolicy)
		}
		s.awaitReports(t, " --kvstore consul", `1\.15.* rest .* 2 +enforcing`)
	})
	require.NotContains(t, s.author(t, "consul kv get -recurse "+keys.Policies), "fromEntity")
	// One copy each of the two policies: none is left of what the older Netreap sent.
	for _, node := range s.Nodes {
		require.Equal(t, 2, strings.Count(shellOn(t, node.Host, "cilium-dbg policy get"), `"ingressDeny"`))
	}
}

// refit drains and reboots every node, with change made before its daemons start.
func (s *olderSite) refit(t *testing.T, change func(*lab.Node)) {
	ctx := t.Context()
	for _, node := range s.Nodes {
		shellOn(t, node.Host, "nomad node drain -self -enable -force -ignore-system -yes")
	}
	for _, node := range s.Nodes {
		require.NoError(t, node.PowerOff())
		require.NoError(t, node.PowerOn(ctx))
		require.NoError(t, node.OwnSystemDirs(t.Context()))
		change(node)
		require.NoError(t, node.Launch())
	}
	for _, node := range s.Nodes {
		require.NoError(t, node.Ready(ctx))
		shellOn(t, node.Host, "nomad node eligibility -self -enable")
	}
	s.findJobs(t)
	awaitVerdicts(t, s.verdicts()...)
}

func (s *olderSite) testToEtcd(t *testing.T) {
	require.NoError(t, s.Hub.OwnSystemDirs(t.Context()))
	etcd := startShippedEtcd(t, s.Lab, s.Hub)
	s.author(t, "netreap policy copy --to-store etcd --to-store-opts etcd.config=/etc/author/etcd.yaml")
	s.refit(t, func(node *lab.Node) { etcd.useShippedAgent(t, node) })

	// Nothing needs Consul now, and each node has a range of its own.
	require.NoError(t, s.ConsulServer.Stop())
	s.awaitReports(t, asAuthor, `1\.20.* directory .* 2 +enforcing`)
	require.Equal(t, 2, strings.Count(shellOn(t, s.Hub, "netreap ipam list"+asAuthor), "\nnode"))
	requireVerdicts(t, s.verdicts()...)
}

func (s *olderSite) testWayBack(t *testing.T) {
	require.NoError(t, s.ConsulServer.Start(t.Context()))
	s.author(t, "netreap policy copy --prune"+asAuthor+"--to-store consul")
	s.refit(t, func(node *lab.Node) { require.NoError(t, node.UseAgent(lab.Cilium115)) })
	s.awaitReports(t, " --kvstore consul", `1\.15.* rest .* 2 +enforcing`)
	if s.peer == nil {
		t.Log("the hand-over to the older Netreap is not tested: name its binary in NETREAP_BENCH_PEER")
		return
	}
	// The older Netreap takes over again. The proof is a policy that only it can have delivered.
	holdVerdicts(t, s.verdicts(), func() {
		require.NoError(t, s.StopOperator(t.Context()))
		require.NoError(t, s.peer.Launch())
		_, err := s.Consul.KV().Put(&consul.KVPair{Key: keys.Policies + "/z", Value: []byte(ruleList(allowRule("web", "stranger", 9000)))}, nil)
		require.NoError(t, err)
		awaitVerdicts(t, passes(s.stranger, s.web, 9000))
	})
}
