//go:build linux

package lab

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/netreap/netreap/test/tools"
)

// dockerUnit leaves the host's network to Cilium and the CNI plugins.
const dockerUnit = `[Service]
Type=notify
ExecStart=/usr/sbin/dockerd --bridge none --iptables=false --exec-opt native.cgroupdriver=cgroupfs
Delegate=yes
KillMode=process
`

// boundedRunc takes the capabilities that this machine lacks out of a container's spec.
// For a privileged container, Docker 20.10 asks for all that the kernel knows, and runc then fails.
const boundedRunc = `#!/bin/sh
for argument; do
	spec=$argument
	[ "$before" != --bundle ] || spec=$spec/config.json
	if [ "$before" = --bundle ] || [ "$before" = --process ]; then
		bit=0 bounding=0x$(sed -n 's/^CapBnd:\s*//p' /proc/self/status)
		for name in $(setpriv --list-caps); do
			[ $((bounding >> bit & 1)) = 1 ] || sed -i "s/,\"CAP_$name\"//gI" "$spec"
			bit=$((bit + 1))
		done
	fi
	before=$argument
done
exec /usr/sbin/runc "$@"
`

const nomadDockerConfig = `
client {
  options { "driver.allowlist" = "raw_exec,docker" }
}
plugin "docker" {
  config {
    infra_image = "` + pauseImage + `"
    gc { image = false }
    volumes { enabled = true }
  }
}
`

// What the shipped unit claims a node's ranges from.
const (
	ipv4Pool = "10.77.0.0/16"
	ipv6Pool = "fd77:1::/64"
)

// unpackDocker returns a directory with the files of Debian's packages. Installing them would start Docker on the machine.
func unpackDocker() (string, error) {
	return unpack("docker", "docker.io containerd runc busybox-static")
}

// unpack puts the files of Debian's packages into a cached directory. The shell expands their list.
func unpack(name, packages string) (string, error) {
	return tools.Cached(name, func(dir string) error {
		return tools.Locked("apt", func(string) error {
			return tools.Run(exec.Command("sh", "-ec", `mkdir -p "$1"; cd "$1"
apt-get download `+packages+` || { apt-get update; apt-get download `+packages+`; }
for package in *.deb; do dpkg --extract "$package" .; rm "$package"; done`, "sh", dir))
		})
	})
}

// bootDocker starts systemd and Docker. At the first boot it installs Docker, the images and what docs/own-etcd.md has a user install.
func (n *Node) bootDocker(ctx context.Context) error {
	cache, err := tools.CacheDir()
	if err := errors.Join(err, n.OwnSystemDirs(ctx)); err != nil {
		return err
	}
	_, err = os.Stat(n.Path(unitDir))
	first := err != nil
	if first {
		if err := n.installDocker(ctx); err != nil {
			return err
		}
	}
	// Nomad mounts each task's secrets under /var/lib. The agent's container gets the compiler's cache with its run directory.
	err = n.shell(ctx, "mount --make-shared /var/lib; mkdir -p %[1]q %[2]s; mount --bind %[1]q %[2]s", filepath.Join(cache, objectCache), containerObjectCache)
	if err != nil {
		return err
	}
	if err := n.bootSystemd(ctx); err != nil {
		return err
	}
	if err := n.shell(ctx, "systemctl start docker"); err != nil || !first {
		return err
	}
	return n.importImages(ctx)
}

func (n *Node) installDocker(ctx context.Context) error {
	packages, errUnpack := unpackDocker()
	binary, errBuild := n.lab.Binary()
	unit, errUnit := repoFile("nomad/systemd/cilium-agent.service")
	if err := errors.Join(errUnpack, errBuild, errUnit); err != nil {
		return err
	}
	err := writeFiles(n.Path("/"), map[string]string{
		unitDir + "/docker.service": dockerUnit,
		"/usr/local/sbin/runc":      boundedRunc,
		"/etc/hostname":             n.Name + "\n",
	})
	err = errors.Join(err, n.shell(ctx, `for d in bin sbin; do ln -sf %q/usr/$d/* /usr/$d/; done
mkdir -p /opt/cni/bin /opt/cni/config
cp -L %q/cni/bin/* /opt/cni/bin/`, packages, n.Dir))
	if n.lab.opts.Bare {
		return errors.Join(err, n.shell(ctx, usualUnitDir))
	}
	return errors.Join(err, writeFiles(n.Path("/"), map[string]string{unitDir + "/cilium-agent.service": unit, "/etc/cilium/etcd.yaml": "endpoints:\n- " + EtcdURL + "\n"}),
		n.shell(ctx, "ln -sf %q /usr/bin/netreap; cp %q/cni/config/* /opt/cni/config/", binary, n.Dir))
}

// useAgentImage has the shipped unit run a release at its next start. The flags are those that the unit lacks.
func (n *Node) useAgentImage(v Version, release string, flags []string) error {
	opts := n.lab.opts
	if !v.ReadsDirectory() || opts.KVStore != Etcd {
		return fmt.Errorf("the shipped unit cannot run Cilium %s on %s", v, opts.KVStore)
	}
	shipped, errRead := repoFile("nomad/systemd/agent.env")
	image, errImport := n.importAgent(context.Background(), v, release)
	if opts.Bare {
		return errors.Join(errRead, errImport, n.nameAgentImage(image, shipped))
	}
	settings := fmt.Sprintf("AGENT_IMAGE=%s\nAGENT_VERSION=%s\nCLUSTER_NAME=%s\nIPV4_POOL=%s\nL7_PROXY=%t\nAGENT_FLAGS=%q\n",
		image, v, opts.ClusterName, ipv4Pool, opts.L7Proxy, strings.Join(flags, " "))
	if opts.DualStack {
		settings += "IPV6_POOL=" + ipv6Pool + "\n"
	}
	return errors.Join(errRead, errImport, writeFiles(n.Path("/"), map[string]string{"/etc/cilium/agent.env": shipped + settings}))
}

// containedAgentReady also learns the ranges that the unit has claimed.
func (n *Node) containedAgentReady(ctx context.Context) error {
	if err := n.agentReady(ctx); err != nil {
		return err
	}
	claimed, err := os.ReadFile(n.Path("/run/cilium-agent/range.env"))
	for line := range strings.FieldsSeq(string(claimed)) {
		_, value, _ := strings.Cut(line, "=")
		if r, err := netip.ParsePrefix(value); err == nil && r.Addr().Is4() {
			n.Range = r
		} else if err == nil {
			n.Range6 = r
		}
	}
	return errors.Join(err, n.route(ctx))
}

// RestartDocker restarts Docker, and with it every container and the agent's unit. It waits for the agent.
func (n *Node) RestartDocker(ctx context.Context) error {
	if err := n.shell(ctx, "systemctl restart docker; systemctl start cilium-agent"); err != nil {
		return err
	}
	return n.Agent.Ready(ctx)
}

// sandbox is the network namespace of the container that Nomad starts for a group, or empty if none runs.
func (n *Node) sandbox(allocationID string) Netns {
	key, err := n.Run(context.Background(), "docker", "inspect", "--format={{.NetworkSettings.SandboxKey}}", "nomad_init_"+allocationID)
	if err != nil {
		return ""
	}
	return Netns(n.Path(strings.TrimPrefix(strings.TrimSpace(key), "/var")))
}
