//go:build faults

package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/test/lab"
)

const (
	// namespace is not the operator's, whose identity may read its own without any ACL policy.
	namespace   = "shop"
	clusterKeys = keys.Cluster("default")
	// grace is housekeeping's, short enough for a fault to outlast it.
	grace = 10 * time.Second

	// steadyLists is one of the flags that docs/cni.md recommends. Without it, an agent is slow to answer long after its policy maps were full.
	steadyLists = "--api-rate-limit=endpoint-list=auto-adjust:false,rate-limit:50/s,rate-burst:50"

	consulAccessor, consulSecret = "00000000-0000-4000-8000-0000000000a1", "00000000-0000-4000-8000-0000000000a2"
)

// moreNomadServers takes a number from 2, and the ports that go with it.
const moreNomadServers = `
name                 = "server%[1]d"
data_dir             = "/var/lib/nomad%[1]d"
disable_update_check = true
ports {
  http = %[2]d
  rpc  = %[3]d
  serf = %[4]d
}
server {
  bootstrap_expect = 0
  heartbeat_grace  = "2m"
  enabled          = true
  server_join { retry_join = ["` + lab.HubIP + `:4648"] }
}
advertise {
  http = "` + lab.HubIP + `"
  rpc  = "` + lab.HubIP + `"
  serf = "` + lab.HubIP + `"
}
acl { enabled = true }
consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}
`

// cluster is a lab with the shipped operator job, standing jobs and changing policies.
type cluster struct {
	*lab.Lab
	// Nodes are those with the standing jobs. A fault may add another to the lab for a while.
	Nodes []*lab.Node

	setup    setup
	policies *policies
	result   *result

	nomadServers []*lab.Daemon
	proxies      map[*lab.Node]*agentProxy
	// exposed is set from a fault that may make the node's verdicts wrong, until convergence.
	exposed map[*lab.Node]*atomic.Pointer[exposure]

	webs                 []lab.Alloc
	db, friend, stranger lab.Alloc
	// born is each standing allocation's endpoint, as it was before any fault.
	born map[string]endpoint
	// logRead is how much of each operator's log has been judged.
	logRead map[*lab.Node]int
	// noResolver is set during a round that may take the operators of both nodes at once.
	noResolver atomic.Bool
}

func startCluster(t *testing.T, s setup, seed uint64, rounds []round) *cluster {
	ctx := t.Context()
	l := lab.Start(t, lab.Options{
		Nodes: nodeCount, Agent: s.agent, WithConsul: s.policies == lab.Consul, Server: s.server, NomadACL: true, Range: prepareNode,
		AgentFlags: []string{steadyLists},
		L7Proxy:    slices.ContainsFunc(rounds, func(r round) bool { return r.has(noEnvoy) }),
	})
	c := &cluster{
		Lab: l, Nodes: l.Nodes, setup: s, result: newResult(t), nomadServers: []*lab.Daemon{l.NomadServer},
		policies: &policies{store: plainEtcd{l.Etcd}, random: rand.New(rand.NewPCG(seed, 1))},
		proxies:  map[*lab.Node]*agentProxy{}, exposed: map[*lab.Node]*atomic.Pointer[exposure]{},
		born: map[string]endpoint{}, logRead: map[*lab.Node]int{},
	}
	for _, node := range l.Nodes {
		c.proxies[node], c.exposed[node] = startAgentProxy(t, node), new(atomic.Pointer[exposure])
	}
	if slices.ContainsFunc(rounds, func(r round) bool { return r.has(rollingRestart) }) {
		c.addNomadServers(t)
	}
	l.OperatorEnv = map[string]string{"CILIUM_SOCK": proxySocket}
	args := []string{"--gc-interval=3s", "--gc-grace=" + grace.String()}
	if c.hasServices() {
		args = append(args, "--services")
	}
	if s.policies == lab.Consul {
		c.policies.store, l.OperatorEnv[consul.HTTPTokenEnvName] = plainConsul{l.Consul}, consulSecret
		args = append(args, "--policy-store=consul", "--policy-store-opts=consul.address="+lab.ConsulAddr)
	}
	require.NoError(t, c.grantRights(ctx))
	require.NoError(t, c.policies.change(ctx, func() {}))
	require.NoError(t, l.RunOperator(ctx, args...))

	near, far := l.Nodes[0], l.Nodes[1]
	jobs := []lab.Job{
		{ID: "web", Service: "web", Groups: []lab.Group{{Name: "near", Node: near}, {Name: "far", Node: far}}},
		{ID: "db", Node: near}, {ID: "friend", Node: near}, {ID: "stranger", Node: far},
	}
	for i := range jobs {
		jobs[i].Namespace = namespace
	}
	all, err := l.RunJobs(ctx, jobs...)
	require.NoError(t, err)
	c.webs, c.db, c.friend, c.stranger = all[:2], all[2], all[3], all[4]
	for _, alloc := range all {
		require.NoError(t, lab.Await(ctx, "the identity of "+alloc.String(), func() (err error) {
			c.born[alloc.ID], err = labelledEndpoint(ctx, alloc)
			return err
		}))
	}
	require.NoError(t, lab.Await(ctx, "the first policies", func() error { return c.reportsAgree(ctx, false) }))
	return c
}

// prepareNode puts the policy directory, and that of the services, in a small file system of its own, where a fault can fill or remove it.
// It is the lab's Options.Range, the one hook that runs before the agent starts, and keeps the default range.
func prepareNode(ctx context.Context, node *lab.Node) (netip.Prefix, error) {
	_, err := node.Run(ctx, "sh", "-ec", `mount -t tmpfs -o size=4m tmpfs "$1"; mkdir "$2" "$3"`, "sh", filepath.Dir(lab.PolicyDir), lab.PolicyDir, filepath.Dir(lab.ServicesFile))
	return node.Range, err
}

// nomadServerPort moves a standard port to that of a server. The lab's own is server 0.
func nomadServerPort(server int, port uint16) uint16 { return port + 1000*uint16(server) }

func (c *cluster) addNomadServers(t *testing.T) {
	for i := 1; i < 3; i++ {
		file := filepath.Join(c.Hub.Dir, fmt.Sprintf("nomad%d.hcl", i+1))
		config := fmt.Sprintf(moreNomadServers, i+1, nomadServerPort(i, lab.NomadPort), nomadServerPort(i, lab.NomadRPCPort), nomadServerPort(i, 4648))
		require.NoError(t, os.WriteFile(file, []byte(config), 0o600))
		server, err := c.Hub.Spawn(fmt.Sprint("nomad", i+1), "nomad", "agent", "-config", file)
		require.NoError(t, err)
		c.nomadServers = append(c.nomadServers, server)
	}
	require.NoError(t, lab.Await(t.Context(), "three Nomad servers", func() error {
		raft, err := c.Nomad.Operator().RaftGetConfiguration(nil)
		if err == nil && len(slices.DeleteFunc(raft.Servers, func(s *nomad.RaftServer) bool { return !s.Voter })) < 3 {
			return errors.New("not all vote yet")
		}
		return err
	}))
}

// grantRights gives the operator the shipped Nomad ACL policy, and its Consul token.
func (c *cluster) grantRights(ctx context.Context) error {
	if err := c.GrantOperator(ctx); err != nil || c.Consul == nil {
		return err
	}
	// A Consul that has just started can still show a token that its log goes on to delete.
	if _, _, err := c.Consul.ACL().TokenRead(consulAccessor, &consul.QueryOptions{RequireConsistent: true}); err == nil {
		return nil
	}
	_, _, err := c.Consul.ACL().TokenCreate(&consul.ACLToken{AccessorID: consulAccessor, SecretID: consulSecret}, nil)
	return err
}
