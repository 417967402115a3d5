//go:build linux

package lab

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"

	"github.com/netreap/netreap/test/tools"
)

// The images that a node with Docker has, besides the agent's. No registry is asked for any.
const (
	// BusyboxImage has the name that the example jobs use.
	BusyboxImage  = "busybox:1"
	pauseImage    = "pause:lab"
	workloadImage = "workload:lab"
	operatorImage = "netreap:lab"
)

// busyboxRoot starts an image's files in the working directory. Its argument is the directory of Debian's packages.
const busyboxRoot = `mkdir -p usr/bin usr/sbin usr/lib usr/lib64 tmp run var etc
for d in bin sbin lib lib64; do ln -s usr/$d $d; done
ln -s /run var/run
cp "$1/bin/busybox" usr/bin/
for applet in $(usr/bin/busybox --list); do [ "$applet" = busybox ] || ln -s busybox usr/bin/$applet; done
`

// agentRoot follows busyboxRoot. Its further arguments are the release's build, its source, and the reference CNI plugins.
// The paths are those of Cilium's own image.
const agentRoot = `add() {
	rm -f "usr/bin/$1" "usr/sbin/$1"
	cp -L "$2" "$3"
	ldd "$2" | grep -o '/[^ ]*' | while read -r library; do install -D "$library" ".$library"; done
}
mkdir -p .` + llvmBin + ` usr/lib/cilium var/lib/cilium opt/cni/bin cni
for program in bash ip ipset bpftool xtables-nft-multi xtables-legacy-multi; do add $program "$(command -v $program)" usr/bin/$program; done
for program in iptables ip6tables; do for suffix in "" -save -restore; do
	ln -s "$(basename "$(readlink -f "$(command -v $program)")")" usr/bin/$program$suffix
done; done
for extensions in /usr/lib/*/xtables; do cp -r --parents "$extensions" .; done
add libm "$(ls /usr/lib/*/xtables/libxt_limit.so)" tmp/libm && rm tmp/libm
add clang ` + llvmBin + `/clang .` + llvmBin + `/clang
cp -r --parents ` + llvmBin + `/../lib/clang/*/include /etc/protocols .
cp "$2/bin/cilium-agent" usr/lib/cilium/
cp "$2/bin/cilium-cni" opt/cni/bin/
cp -r "$2/lib/bpf" var/lib/cilium/
cp "$4/loopback" cni/
install "$3/plugins/cilium-cni/install-plugin.sh" .
`

// containedAgent keeps the kernel's global settings read-only, which a privileged container could otherwise write.
const containedAgent = `#!/bin/sh
set -e
for global in kernel vm fs; do
	mount -o bind /proc/sys/$global /proc/sys/$global
	mount -o remount,bind,ro /proc/sys/$global
done
exec /usr/lib/cilium/cilium-agent "$@"
`

// imageRoot returns a cached directory with the files that script puts there after busyboxRoot, and those given.
func imageRoot(name, script string, files map[string]string, args ...string) (string, error) {
	packages, err := unpackDocker()
	if err != nil {
		return "", err
	}
	dir, err := tools.Cached("image-"+name, func(dir string) error {
		if err := writeFiles(dir, map[string]string{"root/.keep": ""}); err != nil {
			return err
		}
		cmd := exec.Command("sh", append([]string{"-ec", busyboxRoot + script, "sh", packages}, args...)...)
		cmd.Dir, cmd.Env = filepath.Join(dir, "root"), []string{"PATH=" + systemPath}
		return errors.Join(tools.Run(cmd), writeFiles(cmd.Dir, files))
	})
	return filepath.Join(dir, "root"), err
}

// importImage gives the node's Docker an image of what tar packs with those arguments.
func (n *Node) importImage(ctx context.Context, name, tarArgs, instruction string) error {
	_, err := n.Run(ctx, "bash", "-o", "pipefail", "-ec",
		`docker image inspect "$1" >/dev/null 2>&1 || tar -c `+tarArgs+` | docker import --change "$2" - "$1"`, "bash", name, instruction)
	return err
}

func (n *Node) importImages(ctx context.Context) error {
	busybox, err := imageRoot("busybox", "", nil)
	if err != nil {
		return err
	}
	program := func(name string) string {
		return fmt.Sprintf("-C %q --transform 's,^,usr/bin/,' %s", filepath.Join(n.lab.Dir, "bin"), name)
	}
	return errors.Join(
		n.importImage(ctx, BusyboxImage, fmt.Sprintf("-C %q .", busybox), `CMD ["sh"]`),
		n.importImage(ctx, pauseImage, fmt.Sprintf("-C %q .", busybox), `CMD ["sh", "-c", "trap exit TERM; sleep 9999d & wait"]`),
		n.importImage(ctx, workloadImage, program("workload"), `ENTRYPOINT ["/usr/bin/workload"]`),
		// As in the image of `make dist`, there is nothing but the program.
		n.importImage(ctx, operatorImage, program("netreap"), `ENTRYPOINT ["/usr/bin/netreap"]`))
}

// importAgent gives the node an image of the lab's build of a release, and returns its name.
func (n *Node) importAgent(ctx context.Context, v Version, release string) (string, error) {
	source, errSource := moduleSource(release, ciliumModule, "v"+string(v))
	plugins, errPlugins := buildCNIPlugins()
	if err := errors.Join(errSource, errPlugins); err != nil {
		return "", err
	}
	root, err := imageRoot("cilium-"+string(v), agentRoot, map[string]string{
		"usr/bin/cilium-agent": containedAgent,
		"usr/bin/clang":        fmt.Sprintf(clangScript, containerObjectCache),
	}, release, source, plugins)
	if err != nil {
		return "", err
	}
	name := "cilium:v" + string(v)
	return name, n.importImage(ctx, name, fmt.Sprintf("-C %q .", root), `CMD ["cilium-agent"]`)
}
