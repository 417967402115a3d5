//go:build linux

package lab

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"syscall"
)

// unitDir is the only place where a node's systemd looks for units, so that it starts none of the machine's.
const unitDir = "/etc/systemd/lab"

// ownSystemDirs gives a host its own /etc, /opt and /usr, which outlast a reboot.
const ownSystemDirs = `for d in etc opt usr; do
	mkdir -p /var/lib/own/$d/upper /var/lib/own/$d/work
	mount -t overlay overlay -o lowerdir=/$d,upperdir=/var/lib/own/$d/upper,workdir=/var/lib/own/$d/work /$d
done
cp --remove-destination /run/resolv.conf /etc/resolv.conf`

// systemdScript runs as the first process of further PID, mount and cgroup namespaces inside a node.
// /run, /var/lib and the BPF file system stay shared with the node. Its argument is a file for systemd's own log.
// A privileged container gets every device that Docker sees, so this /dev has none of the machine's hardware.
const systemdScript = `read pid _ </proc/self/stat
echo $pid >/run/systemd.pid
mount -t proc proc /proc
for global in kernel vm fs; do mount -o bind,ro /proc/sys/$global /proc/sys/$global; done
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tmpfs -o mode=755 tmpfs /dev
for device in null:3 zero:5 full:7 random:8 urandom:9; do mknod -m 666 /dev/${device%:*} c 1 ${device#*:}; done
ln -s "$1" /dev/console
exec env container=lab SYSTEMD_UNIT_PATH=` + unitDir + ` SYSTEMD_GENERATOR_PATH=/nonexistent \
	/lib/systemd/systemd --unit=multi-user.target --log-target=console --log-color=no --show-status=no`

// systemctl is for the node's other processes, which are outside systemd's namespaces.
const systemctl = `#!/bin/sh
exec nsenter --target "$(cat /run/systemd.pid)" --pid --mount --cgroup -- /bin/systemctl "$@"
`

// OwnSystemDirs gives the host its own /etc, /opt and /usr to install into. Call it after each boot.
// A node with Docker has them already.
func (h *Host) OwnSystemDirs(ctx context.Context) error { return h.shell(ctx, "%s", ownSystemDirs) }

// bootSystemd starts systemd on the node, with no service running.
func (n *Node) bootSystemd(ctx context.Context) error {
	files := map[string]string{
		"/usr/local/bin/systemctl": systemctl,
		// There is no journal.
		unitDir + "/service.d/log.conf": fmt.Sprintf("[Service]\nStandardOutput=append:%s/%%N.log\n", n.Dir),
	}
	for _, target := range []string{"sysinit", "basic", "multi-user", "network-online", "shutdown"} {
		files[unitDir+"/"+target+".target"] = "[Unit]\nDefaultDependencies=no\n"
	}
	cgroup, err := n.newCgroup()
	if err := errors.Join(err, writeFiles(n.Path("/"), files)); err != nil {
		return err
	}
	systemd := n.daemon("systemd", func(ctx context.Context) error { return n.shell(ctx, "systemctl is-active multi-user.target") },
		"unshare", "--pid", "--fork", "--mount", "--cgroup", "--propagation=unchanged", "sh", "-ec", systemdScript, "sh", filepath.Join(n.Dir, "systemd.log"))
	systemd.cgroup = cgroup
	return systemd.Start(ctx)
}

// containerUnit is a daemon that stands for a unit which runs a container of the same name.
// Its own process only waits, so signals go to the unit and the container instead.
func (n *Node) containerUnit(name string, ready func(context.Context) error) *Daemon {
	d := n.daemon(name, ready, "sh", "-ec", "systemctl start "+name+"; exec sleep infinity")
	d.forward = func(sig syscall.Signal) (ended bool, err error) {
		ctx := context.Background()
		if !n.holder.Load().alive() {
			return true, nil
		}
		if sig != syscall.SIGTERM {
			_, err = n.Run(ctx, "docker", "kill", "--signal", strconv.Itoa(int(sig)), name)
		}
		if ended = sig == syscall.SIGTERM || sig == syscall.SIGKILL; ended {
			err = errors.Join(err, n.shell(ctx, "systemctl stop %s", name))
		}
		return ended, err
	}
	return d
}
