package main

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/goreleaser/nfpm/v2"
	_ "github.com/goreleaser/nfpm/v2/deb" // Each registers its format.
	"github.com/goreleaser/nfpm/v2/files"
	_ "github.com/goreleaser/nfpm/v2/rpm"
)

const description = `Cilium operator for Nomad
Gives each Nomad allocation its Cilium identity, hands each agent its network
policies, and keeps the kvstore clean. Job files, ACL policies, systemd units
and the manual are in /usr/share/netreap.`

// packageVersion orders what `git describe` prints as dpkg and rpm would: a release
// candidate before its release, and later commits after it.
func packageVersion(version string) string {
	if !regexp.MustCompile(`^v?\d+\.`).MatchString(version) {
		version = "0~" + version
	}
	version = regexp.MustCompile(`-(\d+-g[0-9a-f]+|dirty)`).ReplaceAllString(strings.TrimPrefix(version, "v"), "+$1")
	release, later, found := strings.Cut(version, "+")
	if release = strings.ReplaceAll(release, "-", "~"); !found {
		return release
	}
	return release + "+" + strings.ReplaceAll(later, "-", ".")
}

// linuxPackage is a "deb" or an "rpm". It starts and configures nothing, so it cannot disturb a running client.
func linuxPackage(format, version string, b build, shared []file) (_ []byte, err error) {
	dir, err := os.MkdirTemp("", "netreap-package")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	date := time.Unix(stamp, 0)
	info := &nfpm.Info{
		Name: "netreap", Arch: b.Arch, Platform: b.OS, Version: packageVersion(version), VersionSchema: "none", MTime: date, DisableGlobbing: true,
		Section: "net", Priority: "optional", Maintainer: "The netreap project", License: "Apache-2.0", Description: description,
	}
	info.RPM.BuildHost = "localhost"
	for i, f := range slices.Concat(under("/usr/bin", []file{b.operator}), under("/opt/cni/bin", []file{b.plugin}), under("/usr/share/netreap", shared)) {
		source, mode := filepath.Join(dir, strconv.Itoa(i)), fs.FileMode(0o644)
		if f.executable {
			mode = 0o755
		}
		if err := os.WriteFile(source, f.data, mode); err != nil {
			return nil, err
		}
		info.Contents = append(info.Contents, &files.Content{Source: source, Destination: f.name, FileInfo: &files.ContentFileInfo{Mode: mode, MTime: date}})
	}
	packager, err := nfpm.Get(format)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	err = packager.Package(nfpm.WithDefaults(info), &out)
	return out.Bytes(), err
}
