//go:build linux

package lab

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/netreap/netreap/test/tools"
)

const (
	llvmBin    = "/usr/lib/llvm-19/bin"
	systemPath = llvmBin + ":/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// debianPackages maps a package to a file that shows it is installed.
var debianPackages = map[string]string{
	"clang-19":   llvmBin + "/clang",
	"llvm-19":    llvmBin + "/llc",
	"iproute2":   "/sbin/ip",
	"iptables":   "/usr/sbin/iptables",
	"ipset":      "/sbin/ipset",
	"bpftool":    "/usr/sbin/bpftool",
	"util-linux": "/usr/bin/nsenter",
	"systemd":    "/lib/systemd/systemd",
	"musl-tools": "/usr/bin/musl-gcc",
}

// ErrNeedsRoot is why a lab does not start for an ordinary user.
var ErrNeedsRoot = errors.New("the lab needs root, to make namespaces and load BPF programs")

// Prepare installs and builds all that a lab with one of those releases needs, so that Up is quick.
func Prepare(log io.Writer, agents ...Version) error {
	if err := installPackages(log); err != nil {
		return err
	}
	for _, name := range []string{"nomad", "consul", "etcd", "etcdctl"} {
		if _, err := tools.Find(name); err != nil {
			return err
		}
	}
	_, errPlugins := buildCNIPlugins()
	_, errDocker := unpackDocker()
	errs := []error{errPlugins, errDocker}
	if len(agents) == 0 {
		agents = []Version{Cilium120, Cilium115}
	}
	for _, v := range agents {
		_, err := buildCilium(v, log)
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func installPackages(log io.Writer) error {
	return tools.Locked("apt", func(string) error {
		var missing []string
		for pkg, file := range debianPackages {
			if _, err := os.Stat(file); err != nil {
				missing = append(missing, pkg)
			}
		}
		if len(missing) == 0 {
			return nil
		}
		names := strings.Join(missing, " ")
		if _, err := exec.LookPath("apt-get"); err != nil || os.Geteuid() != 0 {
			return fmt.Errorf("the lab needs these Debian packages, and cannot install them: %s", names)
		}
		progress(log, "installing %s", names)
		return tools.Run(exec.Command("sh", "-c",
			"apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "+names))
	})
}

// build puts a program of this module into the lab's bin/, unless it is there.
// The variable env may name a binary to use instead.
func (l *Lab) build(name, pkg, env string) (string, error) {
	path := filepath.Join(l.Dir, "bin", name)
	return path, tools.Locked("built-"+name, func(cached string) error {
		if _, err := os.Stat(path); err == nil {
			return nil
		}
		if given := os.Getenv(env); given != "" {
			return tools.Run(exec.Command("cp", "--", given, path))
		}
		if err := tools.Build(cached, pkg); err != nil {
			return err
		}
		return os.Link(cached, path)
	})
}

// writeFiles writes files under dir by relative name. Scripts are executable.
func writeFiles(dir string, files map[string]string) error {
	for name, text := range files {
		path, mode := filepath.Join(dir, name), os.FileMode(0o644)
		if strings.HasPrefix(text, "#!") {
			mode = 0o755
		}
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), mode)); err != nil {
			return err
		}
	}
	return nil
}

func progress(log io.Writer, format string, args ...any) {
	if log != nil {
		_, _ = fmt.Fprintf(log, "lab: "+format+"\n", args...)
	}
}
