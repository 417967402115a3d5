//go:build bench

package bench

import (
	"context"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/test/lab"
)

const (
	targetJob = "target"
	// denyByDefault makes an open port proof that its policy is enforced.
	denyByDefault = "--enable-policy=always"
	// plainNetwork has the plugins that the shipped network "cilium" runs, without netreap-cni around them.
	plainNetwork  = "plain"
	plainConflist = `{"cniVersion": "1.0.0", "name": "` + plainNetwork + `", "disableCheck": true, "plugins": [
		{"type": "cilium-cni"}, {"type": "portmap", "capabilities": {"portMappings": true}}, {"type": "loopback"}]}`
)

// rig is a lab of one node, with no operator, and an allocation that has its labels.
type rig struct {
	*lab.Lab
	node   *lab.Node
	agent  *agent.Client
	target lab.Alloc
	// release is the agent's, such as "1.15".
	release string
	// serial makes names and ports that were not used before.
	serial int
	warm   sync.Once
}

func newRig(t *testing.T, version lab.Version) *rig {
	r := &rig{release: string(version)[:len("1.15")], Lab: lab.Start(t, lab.Options{
		Nodes: -1, Agent: version, AgentFlags: agentFlags(version),
		// The event streams of all simulated nodes come from one address.
		NomadServerConfig: "limits { rpc_max_conns_per_client = 0 }",
		Range:             func(context.Context, *lab.Node) (netip.Prefix, error) { return netip.ParsePrefix("10.77.2.0/23") },
	})}
	var err error
	r.node, err = r.NewNode(t.Context())
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(r.node.Dir, "cni", "config", plainNetwork+".conflist"), []byte(plainConflist), 0o644))
	require.NoError(t, r.node.Start(t.Context()))
	r.agent = agent.NewClient(r.node.AgentSocket())

	operator := r.start(t, netreap())
	operator.awaitReady(t)
	allocs, err := r.RunJob(t.Context(), lab.Job{ID: targetJob})
	require.NoError(t, err)
	r.target = allocs[0]
	r.awaitLabelled(t, 1)
	operator.stop()
	return r
}

// agentFlags are those for new identities that docs/cni.md recommends, unless agentEnv is set.
func agentFlags(version lab.Version) []string {
	flags := []string{"--kvstore-opt=etcd.qps=200"}
	if version == lab.Cilium115 {
		flags = append(flags, "--policy-trigger-interval=10ms")
	}
	if given, set := os.LookupEnv(agentEnv); set {
		flags = strings.Fields(given)
	}
	return append(flags, denyByDefault)
}

func (r *rig) next() int {
	r.serial++
	return r.serial
}

func (r *rig) takesREST() bool { return r.node.Version == lab.Cilium115 }

// contenders has the baseline only on the agent that it can serve.
func (r *rig) contenders() []contender {
	if r.takesREST() {
		return []contender{netreap(), baseline()}
	}
	return []contender{netreap()}
}

// awaitLabelled waits until the allocations' endpoints are count, and all have an identity of their own.
func (r *rig) awaitLabelled(t *testing.T, count int) {
	t.Helper()
	await(t, "labelled endpoints", 250*time.Millisecond, func() bool {
		all, err := r.agent.Endpoints(t.Context())
		all = slices.DeleteFunc(all, func(e agent.Endpoint) bool { return e.ContainerID == "" })
		const firstUnreserved = 256
		return err == nil && len(all) == count &&
			!slices.ContainsFunc(all, func(e agent.Endpoint) bool { return e.State != "ready" || e.Identity < firstUnreserved })
	})
}

func policyKey(name string) string { return keys.Folder(keys.Policies) + name }

func (r *rig) put(t *testing.T, policies ...stored) {
	t.Helper()
	var ops []clientv3.Op
	for _, p := range policies {
		ops = append(ops, clientv3.OpPut(policyKey(p.name), p.text))
	}
	commit(t, r.Etcd, ops)
}

// reset leaves these policies in the store, and none on the node. No operator may be running.
func (r *rig) reset(t *testing.T, policies ...stored) {
	t.Helper()
	_, err := r.Etcd.Delete(t.Context(), policyKey(""), clientv3.WithPrefix())
	require.NoError(t, err)
	r.put(t, policies...)
	r.clearNode(t)
}

// clearNode takes all rules out of the agent and the policy directory.
func (r *rig) clearNode(t *testing.T) {
	t.Helper()
	// The agent exits if a file goes before it has read it.
	awaitIdle(t, r.node.Agent.Pid())
	files, err := filepath.Glob(filepath.Join(r.node.PolicyDir(), "*"))
	require.NoError(t, err)
	for _, file := range files {
		require.NoError(t, os.Remove(file))
	}
	if r.takesREST() {
		_, err := r.node.Dbg(t.Context(), "policy", "delete", "--all")
		require.NoError(t, err)
	}
	await(t, "an agent with no rules", 50*time.Millisecond, func() bool {
		rules, _, err := r.agent.Rules(t.Context())
		return (err == nil || agent.IsNotFound(err)) && !strings.Contains(string(rules), "nomad.job_id")
	})
	awaitIdle(t, r.node.Agent.Pid())
}

// revision grows with every write of rules to the agent.
func (r *rig) revision(t *testing.T) uint64 {
	t.Helper()
	revision, err := r.agent.ScanRules(t.Context(), func(io.Reader) error { return nil })
	require.NoError(t, err)
	return revision
}

// direct prepares one import of policies, for the floors. The function that it
// returns hands them to the agent, in place of the last import of that name.
func (r *rig) direct(t *testing.T, name string, policies ...stored) func() error {
	t.Helper()
	var rules policy.Rules
	for _, p := range policies {
		rules = append(rules, p.rules(t)...)
	}
	if r.takesREST() {
		body := rules.ForREST(name).JSON()
		return func() error {
			_, err := r.agent.ReplaceLabelled(t.Context(), policy.NameLabel(name), body)
			return err
		}
	}
	path := filepath.Join(r.node.PolicyDir(), name)
	manifest := rules.ForDirectory().Manifest(name)
	return func() error {
		if err := os.WriteFile(path, manifest, 0o644); err != nil {
			return err
		}
		return os.Rename(path, path+".yaml")
	}
}
