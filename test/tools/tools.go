// Package tools finds the programs that tests run, and installs missing ones
// into the user's cache. It needs no root.
package tools

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// condaPackages maps a program to the conda-forge package that holds it.
var condaPackages = map[string]string{
	"nomad":         "nomad=1.11",
	"consul":        "consul",
	"etcdctl":       "etcd",
	"helm":          "kubernetes-helm",
	"golangci-lint": "golangci-lint=2.12",
}

// Find returns the path of nomad, consul, etcd, etcdctl, helm or golangci-lint: the one on
// PATH, else the one in the cache, which it installs first if need be.
// Several processes may call it at once.
func Find(name string) (string, error) {
	pkg, packaged := condaPackages[name]
	if !packaged && name != "etcd" {
		return "", fmt.Errorf("finding %q: not one of nomad, consul, etcd, etcdctl, helm and golangci-lint", name)
	}
	if path, err := exec.LookPath(name); err == nil {
		return filepath.Abs(path)
	}
	dir, err := Cached(name, func(dir string) error {
		if !packaged {
			// conda-forge's etcd server is older than any that Cilium supports.
			return Build(filepath.Join(dir, "bin", name), "./test/lab/etcd")
		}
		if _, err := exec.LookPath("micromamba"); err != nil {
			return fmt.Errorf("put %s on PATH, or micromamba to install it from conda-forge: %w", name, err)
		}
		return install(dir, pkg)
	})
	if err != nil {
		return "", fmt.Errorf("installing %s: %w", name, err)
	}
	return filepath.Join(dir, "bin", name), nil
}

// FindRelease returns the path of one release, such as "1.9", of a program that conda-forge packages under its own name.
func FindRelease(name, release string) (string, error) {
	dir, err := Cached(name+"-"+release, func(dir string) error { return install(dir, name+"="+release) })
	if err != nil {
		return "", fmt.Errorf("installing %s %s: %w", name, release, err)
	}
	return filepath.Join(dir, "bin", name), nil
}

func install(dir, pkg string) error {
	return Run(exec.Command("micromamba", "create", "-y", "-p", dir, "-c", "conda-forge", pkg))
}

// Build compiles a main package of this module, named relative to its root,
// into the static binary out.
func Build(out, pkg string) error {
	root, err := Root()
	if err != nil {
		return err
	}
	cmd := exec.Command("go", "build", "-o", out, pkg)
	cmd.Dir = root
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	return Run(cmd)
}

// Root returns the root of the module that holds the working directory.
func Root() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", fmt.Errorf("run this inside a checkout of netreap: go.mod: %w", os.ErrNotExist)
}

// Run runs cmd, and puts its output in the error if it fails.
func Run(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}
