//go:build linux

package lab

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/netreap/netreap/test/tools"
)

// bootScript runs as the holder. Its arguments are the host's name, its directory,
// and the command that then holds the namespaces. Ignoring SIGCHLD makes the
// kernel reap orphans.
const bootScript = `set -e
mount --make-rprivate /
mount -t proc proc /proc
for global in kernel vm fs; do mount -o bind,ro /proc/sys/$global /proc/sys/$global; done
umount --lazy /sys
mount -t sysfs sysfs /sys
mount -t bpf --make-shared bpf /sys/fs/bpf
mount -t tmpfs --make-shared tmpfs /run
mkdir -p /run/tmp "$2/var-lib"
mount --bind "$2/var-lib" /var/lib
echo "nameserver ` + HubIP + `" >/run/resolv.conf
mount --bind /run/resolv.conf /etc/resolv.conf
hostname "$1"
ip link set lo up
echo ready
exec env --ignore-signal=CHLD $3 >/dev/null 2>&1
`

// Host is a machine of the lab, the hub or a node: a set of namespaces with its
// own /run, which a reboot empties, and its own /var/lib, which it keeps.
type Host struct {
	Name string
	// Addr6 is set in a lab with Options.DualStack.
	Addr, Addr6 netip.Addr
	// Dir holds the host's configuration and logs, and its /var/lib as var-lib/.
	Dir string

	lab      *Lab
	holder   atomic.Pointer[holder]
	lifeline io.Closer
}

func (h *Host) boot() error {
	if err := os.MkdirAll(h.Dir, 0o755); err != nil {
		return err
	}
	// cat ends when this process does, however it does, and the host with it.
	hold := "cat"
	if h.lab.opts.Detach {
		hold = "sleep infinity"
	}
	cmd := exec.Command("sh", "-c", bootScript, "boot", h.Name, h.Dir, hold)
	cmd.Dir, cmd.Env = "/", []string{"PATH=" + systemPath}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS |
		syscall.CLONE_NEWUTS | syscall.CLONE_NEWPID | syscall.CLONE_NEWIPC | syscall.CLONE_NEWCGROUP}
	stdin, errIn := cmd.StdinPipe()
	stdout, errOut := cmd.StdoutPipe()
	if err := errors.Join(errIn, errOut); err != nil {
		return err
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("making the namespaces of %s: %w", h.Name, err)
	}
	held := holder{cmd.Process.Pid, startTime(cmd.Process.Pid)}
	h.holder.Store(&held)
	h.lifeline = stdin
	var said []string
	for lines := bufio.NewScanner(stdout); lines.Scan(); said = append(said, lines.Text()) {
		if lines.Text() == "ready" {
			go func() { _ = cmd.Wait() }() // It only ends by being killed.
			return held.save(h.Dir)
		}
	}
	return fmt.Errorf("booting %s: %w: %s", h.Name, cmd.Wait(), strings.Join(said, "\n"))
}

// serve makes the host a target for probes, on Ports.
func (h *Host) serve() error {
	_, err := h.Spawn("workload", append([]string{h.lab.workload}, portArgs()...)...)
	return err
}

// Path is where this process finds a file of the host, until it reboots.
// Name /run, not the link /var/run.
func (h *Host) Path(inside string) string {
	return fmt.Sprintf("/proc/%d/root%s", h.holder.Load().pid, inside)
}

// Netns is the host's network namespace, until it reboots.
func (h *Host) Netns() Netns { return Netns(fmt.Sprintf("/proc/%d/ns/net", h.holder.Load().pid)) }

// Probe is Netns.Probe from the host.
func (h *Host) Probe(to netip.AddrPort) error { return h.Netns().Probe(to) }

// Port is the host's address with a port.
func (h *Host) Port(port uint16) netip.AddrPort { return netip.AddrPortFrom(h.Addr, port) }

// ciliumBin holds a node's release of Cilium.
func (h *Host) ciliumBin() string { return filepath.Join(h.Dir, "cilium", "bin") }

func (h *Host) baseEnv() []string {
	path := filepath.Join(h.lab.Dir, "bin") + ":" + h.ciliumBin() + ":" + systemPath
	return []string{"PATH=" + path, "HOME=/run/tmp", "TMPDIR=/run/tmp", "CHECKPOINT_DISABLE=1"}
}

// Env is the environment of Run and Spawn. It points clients at the lab's servers.
func (h *Host) Env() []string {
	return append(h.baseEnv(),
		"NOMAD_ADDR=http://"+h.Port(NomadPort).String(), "NOMAD_TOKEN="+h.lab.NomadToken,
		"CONSUL_HTTP_ADDR="+ConsulAddr, "ETCDCTL_ENDPOINTS="+EtcdURL)
}

// start starts cmd, made by command, as a direct child in the host's PID
// namespace, so that signals reach the program itself.
func (h *Host) start(cmd *exec.Cmd) error {
	held := h.holder.Load()
	if !held.alive() {
		return fmt.Errorf("%s is not running", h.Name)
	}
	return onThreadIn(fmt.Sprintf("/proc/%d/ns/pid", held.pid), syscall.CLONE_NEWPID, cmd.Start)
}

func (h *Host) command(ctx context.Context, env, argv []string) *exec.Cmd {
	enter := []string{"--target", strconv.Itoa(h.holder.Load().pid), "--mount", "--net", "--uts", "--ipc", "--cgroup", "--"}
	cmd := exec.CommandContext(ctx, "nsenter", append(enter, argv...)...)
	cmd.Env = env
	return cmd
}

// Run runs a command on the host and returns its standard output. The error
// wraps an *exec.ExitError and quotes standard error. To set variables, run env.
func (h *Host) Run(ctx context.Context, argv ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd := h.command(ctx, h.Env(), argv)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := h.start(cmd)
	if err == nil {
		err = cmd.Wait()
	}
	if err != nil {
		err = fmt.Errorf("%s: %s: %w: %s", h.Name, strings.Join(argv, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return stdout.String(), err
}

func (h *Host) shell(ctx context.Context, format string, args ...any) error {
	_, err := h.Run(ctx, "sh", "-ec", fmt.Sprintf(format, args...))
	return err
}

// Spawn starts a long-lived command on the host, which logs to name.log.
func (h *Host) Spawn(name string, argv ...string) (*Daemon, error) {
	d := &Daemon{Name: name, Args: argv, host: h, env: h.Env}
	return d, d.Launch()
}

// ipFromOutside runs ip in the host's network namespace alone, where process IDs are still this process's.
func (h *Host) ipFromOutside(ctx context.Context, args string) error {
	return tools.Run(exec.CommandContext(ctx, "nsenter", append([]string{"--net=" + string(h.Netns()), "/sbin/ip"}, strings.Fields(args)...)...))
}

func (h *Host) String() string { return h.Name }
