//go:build linux

package lab

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/netreap/netreap/test/tools"
)

// Version is a release of Cilium, such as "1.17.18". The lab builds it from its Go module.
type Version string

// The newest and the oldest supported agent.
const (
	Cilium120 Version = "1.20.5"
	Cilium115 Version = "1.15.19"
)

const ciliumModule = "github.com/cilium/cilium"

// Minor is the release's second number, or 0 if it names no release of Cilium 1.
func (v Version) Minor() (minor int) {
	_, _ = fmt.Sscanf(string(v), "1.%d.", &minor)
	return minor
}

// ReadsDirectory says whether the agent has --static-cnp-path, and so keeps its rules when it restarts.
func (v Version) ReadsDirectory() bool { return v.Minor() >= 16 }

// buildCilium returns a directory with that release's programs in bin/ and
// its BPF sources in lib/bpf/.
func buildCilium(v Version, log io.Writer) (string, error) {
	if v.Minor() == 0 {
		return "", fmt.Errorf("%q is no release of Cilium: give one such as %s", v, Cilium120)
	}
	return tools.Cached("cilium-"+string(v), func(dir string) error {
		progress(log, "building Cilium %s, once: about 6 minutes on two cores", v)
		packages := []string{"daemon", "plugins/cilium-cni", "cilium-dbg"}
		if v.Minor() >= 16 {
			packages = append(packages, "hubble")
		}
		ldflags := fmt.Sprintf("-X '%s/pkg/version.ciliumVersion=%s lab 2026-01-01'", ciliumModule, v)
		source, err := buildModule(dir, ciliumModule, "v"+string(v), ldflags, packages...)
		if err != nil {
			return err
		}
		return errors.Join(
			os.CopyFS(filepath.Join(dir, "lib", "bpf"), os.DirFS(filepath.Join(source, "bpf"))),
			os.Rename(filepath.Join(dir, "bin", "daemon"), filepath.Join(dir, "bin", "cilium-agent")))
	})
}

// The reference CNI plugins. Nomad runs CHECK only beside a newer bridge plugin than Debian's.
const (
	cniModule  = "github.com/containernetworking/plugins"
	cniVersion = "v1.9.0"
)

// buildCNIPlugins returns a directory with those that the shipped conflist and Nomad's bridge mode use.
func buildCNIPlugins() (string, error) {
	dir, err := tools.Cached("cni-reference-"+cniVersion, func(dir string) error {
		_, err := buildModule(dir, cniModule, cniVersion, "-X "+cniModule+"/pkg/utils/buildversion.BuildVersion="+cniVersion,
			"plugins/main/bridge", "plugins/main/loopback", "plugins/meta/portmap", "plugins/meta/firewall", "plugins/ipam/host-local")
		return err
	})
	return filepath.Join(dir, "bin"), err
}

type moduleVersion struct{ Path, Version string }

// buildModule puts programs of another module into dir/bin, and returns where that module's source is.
func buildModule(dir, module, version, ldflags string, packages ...string) (source string, err error) {
	mod := fmt.Sprintf("module programs\n\ngo 1.26.6\n\nrequire %s %s\n", module, version)
	if err := writeFiles(dir, map[string]string{"go.mod": mod}); err != nil {
		return "", err
	}
	if source, err = moduleSource(dir, module, version); err != nil {
		return "", err
	}
	// Go follows only the main module's replacements.
	theirs, err := goJSON[struct {
		Replace []struct{ Old, New moduleVersion }
	}](dir, "mod", "edit", "-json", filepath.Join(source, "go.mod"))
	if err != nil {
		return "", err
	}
	for _, r := range theirs.Replace {
		// No lab talks to Kubernetes, so its own libraries do in place of Cilium's forks.
		if r.New.Version != "" && !strings.HasPrefix(r.Old.Path, "k8s.io/") {
			mod += fmt.Sprintf("replace %s => %s %s\n", r.Old.Path, r.New.Path, r.New.Version)
		}
	}
	if err := writeFiles(dir, map[string]string{"go.mod": mod}); err != nil {
		return "", err
	}
	build := goCommand(dir, "build", "-mod=mod", "-ldflags", "-s -w "+ldflags, "-o", "bin/")
	for _, pkg := range packages {
		build.Args = append(build.Args, module+"/"+pkg)
	}
	return source, tools.Run(build)
}

// moduleSource downloads a module if need be. dir holds a module that requires it.
func moduleSource(dir, module, version string) (string, error) {
	downloaded, err := goJSON[struct{ Dir string }](dir, "mod", "download", "-json", module+"@"+version)
	return downloaded.Dir, err
}

func goCommand(dir string, args ...string) *exec.Cmd {
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off")
	return cmd
}

func goJSON[T any](dir string, args ...string) (answer T, err error) {
	text, err := goCommand(dir, args...).Output()
	if err != nil {
		return answer, fmt.Errorf("go %s: %w: %s", strings.Join(args, " "), err, text)
	}
	return answer, json.Unmarshal(text, &answer)
}
