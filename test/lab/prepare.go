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

// Version is a release of Cilium that the lab can build.
type Version string

// The newest and the oldest supported agent.
const (
	Cilium120 Version = "1.20.5"
	Cilium115 Version = "1.15.19"
)

const (
	ciliumModule = "github.com/cilium/cilium"
	llvmBin      = "/usr/lib/llvm-19/bin"
	cniPlugins   = "/usr/lib/cni"
	systemPath   = llvmBin + ":/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// debianPackages maps a package to a file that shows it is installed.
var debianPackages = map[string]string{
	"clang-19":                    llvmBin + "/clang",
	"llvm-19":                     llvmBin + "/llc",
	"iproute2":                    "/sbin/ip",
	"iptables":                    "/usr/sbin/iptables",
	"ipset":                       "/sbin/ipset",
	"bpftool":                     "/usr/sbin/bpftool",
	"util-linux":                  "/usr/bin/nsenter",
	"containernetworking-plugins": cniPlugins + "/portmap",
}

// ErrNeedsRoot is why a lab does not start for an ordinary user.
var ErrNeedsRoot = errors.New("the lab needs root, to make namespaces and load BPF programs")

// Prepare installs and builds all that any lab needs, so that Up is quick.
func Prepare(log io.Writer) error {
	if err := installPackages(log); err != nil {
		return err
	}
	for _, name := range []string{"nomad", "consul", "etcd", "etcdctl"} {
		if _, err := tools.Find(name); err != nil {
			return err
		}
	}
	_, errNew := buildCilium(Cilium120, log)
	_, errOld := buildCilium(Cilium115, log)
	return errors.Join(errNew, errOld)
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

// buildCilium returns a directory with that release's programs in bin/ and
// its BPF sources in lib/bpf/.
func buildCilium(v Version, log io.Writer) (string, error) {
	return tools.Cached("cilium-"+string(v), func(dir string) error {
		progress(log, "building Cilium %s, once: about 6 minutes on two cores", v)
		mod := fmt.Sprintf("module agent\n\ngo 1.26.6\n\nrequire %s v%s\n", ciliumModule, v)
		packages := []string{"daemon", "plugins/cilium-cni", "cilium-dbg"}
		if v == Cilium115 {
			mod += "replace go.universe.tf/metallb => github.com/cilium/metallb v0.1.1-0.20220829170633-5d7dfb1129f7\n"
		} else {
			packages = append(packages, "hubble")
		}
		if err := writeFiles(dir, map[string]string{"go.mod": mod}); err != nil {
			return err
		}
		goCommand := func(args ...string) *exec.Cmd {
			cmd := exec.Command("go", args...)
			cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off")
			return cmd
		}
		ldflags := fmt.Sprintf("-s -w -X '%s/pkg/version.ciliumVersion=%s lab 2026-01-01'", ciliumModule, v)
		build := goCommand("build", "-mod=mod", "-ldflags", ldflags, "-o", "bin/")
		for _, pkg := range packages {
			build.Args = append(build.Args, ciliumModule+"/"+pkg)
		}
		if err := tools.Run(build); err != nil {
			return err
		}
		source, err := goCommand("list", "-mod=mod", "-m", "-f", "{{.Dir}}", ciliumModule).Output()
		if err != nil {
			return fmt.Errorf("finding the source of Cilium %s: %w", v, err)
		}
		bpf := os.DirFS(filepath.Join(strings.TrimSpace(string(source)), "bpf"))
		return errors.Join(
			os.CopyFS(filepath.Join(dir, "lib", "bpf"), bpf),
			os.Rename(filepath.Join(dir, "bin", "daemon"), filepath.Join(dir, "bin", "cilium-agent")))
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
