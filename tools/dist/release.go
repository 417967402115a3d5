package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

type release struct {
	version  string
	trimpath bool
	source   fs.FS
}

// platform has the field names of an OCI platform.
type platform struct {
	OS   string `json:"os"`
	Arch string `json:"architecture"`
}

func parsePlatforms(list string) (platforms []platform, err error) {
	for name := range strings.SplitSeq(list, ",") {
		var p platform
		p.OS, p.Arch, _ = strings.Cut(name, "/")
		if p.OS != "linux" && p.OS != "darwin" || p.Arch != "amd64" && p.Arch != "arm64" || slices.Contains(platforms, p) {
			return nil, fmt.Errorf("-platforms: %q: name linux or darwin with amd64 or arm64, each pair once, as in linux/amd64", name)
		}
		platforms = append(platforms, p)
	}
	return platforms, nil
}

// build is the programs for one platform. Only Linux has the plugin.
type build struct {
	platform
	operator, plugin file
}

func (b build) programs() []file {
	if b.OS != "linux" {
		return []file{b.operator}
	}
	return []file{b.operator, b.plugin}
}

func (r release) build(p platform) (b build, err error) {
	b.platform = p
	if b.operator, err = r.compile(p, "netreap", "./operator"); err == nil && p.OS == "linux" {
		b.plugin, err = r.compile(p, "netreap-cni", "./operator/cni")
	}
	return b, err
}

func (r release) compile(p platform, name, pkg string) (_ file, err error) {
	dir, err := os.MkdirTemp("", "netreap-dist")
	if err != nil {
		return file{}, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	cmd := exec.Command("go", "build", "-trimpath="+strconv.FormatBool(r.trimpath), "-o", filepath.Join(dir, name),
		"-ldflags", "-s -w -X github.com/netreap/netreap/pkg/version.version="+r.version, pkg)
	cmd.Env, cmd.Stderr = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+p.OS, "GOARCH="+p.Arch), os.Stderr
	if err := cmd.Run(); err != nil {
		return file{}, fmt.Errorf("building %s for %s/%s: %w", name, p.OS, p.Arch, err)
	}
	data, err := os.ReadFile(filepath.Join(dir, name))
	return file{name: name, data: data, executable: true}, err
}

// sharedFiles are what every archive and package holds beside the programs.
func (r release) sharedFiles() (files []file, err error) {
	for _, root := range []string{"LICENSE", "charts", "docs", "nomad"} {
		err := fs.WalkDir(r.source, root, func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || strings.HasSuffix(name, ".go") {
				return err
			}
			data, err := fs.ReadFile(r.source, name)
			files = append(files, file{name: name, data: data, executable: strings.HasSuffix(name, ".sh")})
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("run this at the root of the checkout: %w", err)
		}
	}
	return files, nil
}
