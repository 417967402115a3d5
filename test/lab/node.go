//go:build linux

package lab

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	nomad "github.com/hashicorp/nomad/api"
)

// PlainCNI is a CNI configuration with nothing but cilium-cni, so that
// endpoints are born with no labels.
const PlainCNI = `{"cniVersion": "1.0.0", "name": "cilium", "disableCheck": true, "plugins": [{"type": "cilium-cni"}]}`

// nomadClientConfig takes the directory that holds the CNI plugins and their config.
const nomadClientConfig = `
client {
  enabled                 = true
  servers                 = ["` + HubIP + `"]
  network_interface       = "eth0"
  cni_path                = "%[1]s/bin"
  cni_config_dir          = "%[1]s/config"
  cpu_total_compute       = 100000
  memory_total_mb         = 100000
  gc_max_allocs           = 1000
  gc_disk_usage_threshold = 100
  options {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist"     = "raw_exec"
  }
}
`

const nomadRawExec = `
plugin "raw_exec" {
  config { enabled = true }
}
`

// Node is a host with a Cilium agent and a Nomad client.
type Node struct {
	*Host
	// Range holds the addresses of the node's allocations, and Range6 their IPv6 ones. With Docker, they are set once the agent is ready.
	Range, Range6      netip.Prefix
	Version            Version
	Agent, NomadClient *Daemon
	// AgentFlags follow the lab's, from the next call of UseAgent.
	AgentFlags []string

	// onlySystemd is set for a machine of NewMachine.
	onlySystemd bool
}

// NewNode adds a node that is powered on, with neither daemon started: see Node.Start.
func (l *Lab) NewNode(ctx context.Context) (n *Node, err error) {
	number := byte(len(l.Nodes) + 1)
	name, addr := fmt.Sprint("node", number), hubAddr.As4()
	addr[3] = 10 + number
	n = &Node{
		Host:  &Host{Name: name, Addr: netip.AddrFrom4(addr), Dir: filepath.Join(l.Dir, name), lab: l},
		Range: netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 77, number, 0}), 24),
	}
	n.Agent = n.daemon("cilium-agent", n.agentReady)
	if l.opts.DualStack {
		n.Addr6 = netip.MustParseAddr(fmt.Sprintf("fd77::%d", addr[3]))
		n.Range6 = netip.MustParsePrefix(fmt.Sprintf("fd77:1::%d:0:0/96", number))
	}
	if l.opts.Docker {
		n.Agent, n.Range, n.Range6 = n.containerUnit("cilium-agent", n.containedAgentReady), netip.Prefix{}, netip.Prefix{}
	}
	n.NomadClient = n.daemon("nomad", n.nomadReady, "nomad", "agent", "-config", filepath.Join(n.Dir, "nomad"))
	if l.opts.Bare {
		n.NomadClient.Args = append(n.NomadClient.Args, "-config", "/etc/nomad.d")
	}
	l.Nodes = append(l.Nodes, n)
	if err := n.install(); err != nil {
		return nil, err
	}
	if err := n.PowerOn(ctx); err != nil {
		return nil, err
	}
	if l.opts.Range != nil {
		if n.Range, err = l.opts.Range(ctx, n); err != nil {
			return nil, fmt.Errorf("choosing the range of %s: %w", name, err)
		}
	}
	return n, errors.Join(n.route(ctx), n.UseAgent(l.opts.Agent))
}

// route gives the hub its way to the node's allocations.
func (n *Node) route(ctx context.Context) (err error) {
	for r, via := range map[netip.Prefix]netip.Addr{n.Range: n.Addr, n.Range6: n.Addr6} {
		if r.IsValid() {
			err = errors.Join(err, n.lab.Hub.shell(ctx, "ip route replace %s via %s", r, via))
		}
	}
	return err
}

func (n *Node) install() error {
	opts, bin := n.lab.opts, filepath.Join(n.Dir, "cni", "bin")
	reference, err := buildCNIPlugins()
	if err != nil {
		return err
	}
	plugins, _ := filepath.Glob(reference + "/*") // The pattern is well formed.
	cniDir := filepath.Dir(bin)
	if opts.Docker {
		// The shipped unit installs cilium-cni.
		cniDir = "/opt/cni"
		err = writeFiles(n.Dir, map[string]string{"nomad/2-docker.hcl": nomadDockerConfig})
	} else {
		plugins = append(plugins, filepath.Join(n.ciliumBin(), "cilium-cni"))
	}
	if !opts.Bare {
		err = errors.Join(err, writeFiles(n.Dir, map[string]string{"nomad/1-raw-exec.hcl": nomadRawExec}))
	}
	if strings.Contains(opts.CNIConfig, "netreap-cni") && !opts.Bare {
		path, err := n.lab.build("netreap-cni", "./operator/cni", "NETREAP_LAB_CNI")
		if err != nil {
			return err
		}
		plugins = append(plugins, path)
	}
	err = errors.Join(err, os.MkdirAll(bin, 0o755), os.MkdirAll(n.PolicyDir(), 0o755), writeFiles(n.Dir, map[string]string{
		"cni/config/cilium.conflist":             opts.CNIConfig,
		"var-lib/netreap/services/services.json": "{}",
		"nomad/1-lab.hcl":                        fmt.Sprintf(nomadConfig, n.Name, n.Addr, opts.NomadACL) + fmt.Sprintf(nomadClientConfig, cniDir),
		"nomad/2-test.hcl":                       opts.NomadClientConfig,
	}))
	for _, plugin := range plugins {
		err = errors.Join(err, os.Symlink(plugin, filepath.Join(bin, filepath.Base(plugin))))
	}
	return err
}

// Launch starts the agent and the Nomad client, and waits for neither to serve.
func (n *Node) Launch() error {
	err := n.Agent.Launch()
	if n.lab.opts.Docker {
		// The unit says that it comes before Nomad's.
		err = errors.Join(err, n.shell(context.Background(), "systemctl start cilium-agent"))
	}
	return errors.Join(err, n.NomadClient.Launch())
}

// Ready waits until the agent and the Nomad client serve.
func (n *Node) Ready(ctx context.Context) error {
	if err := n.Agent.Ready(ctx); err != nil {
		return err
	}
	return n.NomadClient.Ready(ctx)
}

// Start is Launch, then Ready.
func (n *Node) Start(ctx context.Context) error {
	if err := n.Launch(); err != nil {
		return err
	}
	return n.Ready(ctx)
}

// PowerOff ends all the node's processes at once. Only /var/lib survives.
func (n *Node) PowerOff() error {
	return errors.Join(n.holder.Load().kill(), n.Agent.Kill(), n.NomadClient.Kill())
}

// PowerOn gives the node fresh namespaces and a link to the hub, and starts neither the agent nor Nomad.
func (n *Node) PowerOn(ctx context.Context) error {
	if err := n.boot(); err != nil {
		return err
	}
	// The kernel removes a dead node's link in its own time.
	if err := n.lab.Hub.shell(ctx, "ip link del %s || true", n.Name); err != nil {
		return err
	}
	link := fmt.Sprintf("link add %s type veth peer name eth0 address 02:77:00:00:00:%02x netns %d",
		n.Name, n.Addr.As4()[3], n.holder.Load().pid)
	if err := n.lab.Hub.ipFromOutside(ctx, link); err != nil {
		return err
	}
	err := errors.Join(
		n.lab.Hub.shell(ctx, "ip link set %s master br0 up", n.Name),
		n.shell(ctx, "ip addr add %s/24 dev eth0; ip link set eth0 up; ip route add default via %s", n.Addr, HubIP),
		n.serve())
	if err == nil && n.Addr6.IsValid() {
		err = n.shell(ctx, "ip addr add %s/64 dev eth0 nodad; ip route add default via %s", n.Addr6, HubIP6)
	}
	switch {
	case err != nil:
	case n.onlySystemd:
		if err = errors.Join(n.OwnSystemDirs(ctx), n.shell(ctx, "hostname >/etc/hostname; "+usualUnitDir)); err == nil {
			err = n.bootSystemd(ctx)
		}
	case n.lab.opts.Docker:
		err = n.bootDocker(ctx)
	case n.lab.opts.Server:
		err = n.joinServer(ctx)
	}
	return err
}

// Reboot is PowerOff, PowerOn and Start.
func (n *Node) Reboot(ctx context.Context) error {
	if err := n.PowerOff(); err != nil {
		return err
	}
	if err := n.PowerOn(ctx); err != nil {
		return err
	}
	return n.Start(ctx)
}

// Cut makes the hub drop the node's packets to a TCP port, until Heal.
func (n *Node) Cut(ctx context.Context, port uint16) error { return n.drop(ctx, port, "") }

// CutNew is Cut for new connections only. It keeps the store from an operator
// that has yet to start, and not from the agent.
func (n *Node) CutNew(ctx context.Context, port uint16) error { return n.drop(ctx, port, "--syn") }

// Heal undoes Cut and CutNew for a port.
func (n *Node) Heal(ctx context.Context, port uint16) error {
	return n.lab.Hub.shell(ctx, "iptables -w -F %s", n.chain(port))
}

func (n *Node) chain(port uint16) string { return fmt.Sprintf("%s-%d", n.Name, port) }

func (n *Node) drop(ctx context.Context, port uint16, match string) error {
	return n.lab.Hub.shell(ctx, `iptables -w -N %[1]s && iptables -w -A INPUT -s %[2]s -p tcp --dport %[3]d -j %[1]s
iptables -w -A %[1]s -p tcp %[4]s -j DROP`, n.chain(port), n.Addr, port, match)
}

// NomadID is the node's ID in Nomad, once its client has started.
func (n *Node) NomadID() (string, error) {
	id, err := os.ReadFile(filepath.Join(n.Dir, "var-lib", "nomad", "client", "client-id"))
	return string(id), err
}

func (n *Node) nomadReady(ctx context.Context) error {
	id, err := n.NomadID()
	if err != nil {
		return err
	}
	if err := n.Probe(n.Port(NomadPort)); err != nil {
		return err
	}
	node, _, err := n.lab.Nomad.Nodes().Info(id, new(nomad.QueryOptions).WithContext(ctx))
	if err == nil && node.Status != nomad.NodeStatusReady {
		return fmt.Errorf("the node is %s", node.Status)
	}
	return err
}
