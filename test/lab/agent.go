//go:build linux

package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cilium/cilium/api/v1/client/daemon"
	"github.com/cilium/cilium/api/v1/models"
	"github.com/cilium/cilium/pkg/client"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/service/balancer"
)

// PolicyDir is the agent's policy directory, as a node sees it.
const PolicyDir = keys.DefaultPolicyDir

// ServicesFile is the agent's file of services, as a node sees it.
const ServicesFile = "/var/lib/netreap/services/services.json"

// lastNeedingProcModules is the last minor version of Cilium that must read /proc/modules.
const lastNeedingProcModules = 17

// withProcModules runs its arguments with a /proc/modules, which a kernel without modules lacks.
// It lists the built-in parts that an agent with IPv6 insists on finding there.
const withProcModules = `mkdir -p /run/proc
mount --rbind /proc /run/proc
mount -t tmpfs tmpfs /proc
ln -s /run/proc/* /proc/
printf '%s 0 0 - Live 0x0\n' ip6_tables ip6table_mangle ip6table_raw ip6table_filter >/proc/modules
exec "$@"`

// PolicyDir is where this process finds the node's policy directory.
func (n *Node) PolicyDir() string { return filepath.Join(n.Dir, "var-lib", "netreap", "policies") }

// UseAgent installs a release of Cilium on the node and resets Agent.Args.
// The CNI plugin changes at once, and the agent at its next start.
func (n *Node) UseAgent(v Version) error {
	opts := n.lab.opts
	release, err := buildCilium(v, opts.Log)
	if err != nil {
		return err
	}
	link := filepath.Join(n.Dir, "cilium")
	if err := errors.Join(os.Symlink(release, link+".new"), os.Rename(link+".new", link)); err != nil {
		return err
	}
	n.Version = v
	flags := slices.Concat([]string{"--external-envoy-proxy", "--disable-envoy-version-check"}, opts.AgentFlags, n.AgentFlags)
	if opts.Docker {
		return n.useAgentImage(v, release, flags)
	}
	storeOption := "etcd.config=" + n.etcdConfigFile()
	if opts.KVStore == Consul {
		storeOption = "consul.address=" + ConsulAddr
	}
	args := []string{
		"cilium-agent", "--kvstore=" + string(opts.KVStore), "--kvstore-opt=" + storeOption,
		"--cluster-name=" + opts.ClusterName, "--ipv4-range=" + n.Range.String(), "--lib-dir=" + filepath.Join(release, "lib"),
		"--enable-k8s=false", fmt.Sprint("--enable-ipv6=", opts.DualStack), "--enable-health-checking=false",
		fmt.Sprint("--enable-l7-proxy=", opts.L7Proxy),
	}
	if opts.DualStack {
		args = append(args, "--ipv6-range="+n.Range6.String())
	}
	if v.ReadsDirectory() {
		args = append(args, "--static-cnp-path="+PolicyDir)
	}
	if v.Minor() >= agent.FirstWithServices {
		args = append(args, strings.Fields(balancer.Flags)...)
	}
	if _, err := os.Stat("/proc/modules"); err != nil && v.Minor() <= lastNeedingProcModules {
		args = append([]string{"unshare", "--mount", "--propagation=slave", "sh", "-ec", withProcModules, "sh"}, args...)
	}
	n.Agent.Args = append(args, flags...)
	return nil
}

// AgentSocket is where this process finds the agent's API, until the node reboots.
func (n *Node) AgentSocket() string { return n.Path("/run/cilium/cilium.sock") }

// AgentClient returns a client of the agent's API, good until the node reboots.
func (n *Node) AgentClient() (*client.Client, error) {
	return client.NewClient("unix://" + n.AgentSocket())
}

// Dbg runs cilium-dbg on the node.
func (n *Node) Dbg(ctx context.Context, args ...string) (string, error) {
	return n.Run(ctx, append([]string{"cilium-dbg"}, args...)...)
}

func (n *Node) agentReady(ctx context.Context) error {
	agent, err := n.AgentClient()
	if err != nil {
		return err
	}
	health, err := agent.Daemon.GetHealthzContext(ctx, daemon.NewGetHealthzParams())
	if err != nil {
		return err
	}
	if status := health.Payload.Cilium; status == nil || status.State != models.StatusStateOk {
		return fmt.Errorf("its status is %+v", status)
	}
	// The host's endpoint, which every agent has, is ready once the datapath is loaded.
	endpoints, err := agent.EndpointList()
	if err != nil {
		return err
	}
	if len(endpoints) == 0 {
		return errors.New("it has no host endpoint")
	}
	for _, e := range endpoints {
		if state := *e.Status.State; state != models.EndpointStateReady {
			return fmt.Errorf("endpoint %d is %s", e.ID, state)
		}
	}
	return nil
}
