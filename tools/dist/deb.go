package main

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const control = `Package: netreap
Version: %s
Architecture: %s
Maintainer: The netreap project
Installed-Size: %d
Section: net
Priority: optional
Description: Cilium operator for Nomad
 Gives each Nomad allocation its Cilium identity, hands each agent its network
 policies, and keeps the kvstore clean. Job files, ACL policies, systemd units
 and the manual are in /usr/share/netreap.
`

// debianVersion orders what `git describe` prints as Debian would: a release
// candidate before its release, and later commits after it.
func debianVersion(version string) string {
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

// debianPackage starts and configures nothing, so it cannot disturb a running client.
func debianPackage(version string, b build, shared []file) ([]byte, error) {
	files := slices.Concat(under("usr/bin", []file{b.operator}), under("opt/cni/bin", []file{b.plugin}), under("usr/share/netreap", shared))
	size := 0
	for _, f := range files {
		size += (len(f.data) + 1023) / 1024
	}
	head, errHead := tarGzip([]file{{name: "control", data: fmt.Appendf(nil, control, debianVersion(version), b.Arch, size)}})
	body, errBody := tarGzip(files)

	// A package is an ar archive of these three, each padded to an even length.
	out := bytes.NewBufferString("!<arch>\n")
	for _, f := range []file{{name: "debian-binary", data: []byte("2.0\n")}, {name: "control.tar.gz", data: head}, {name: "data.tar.gz", data: body}} {
		fmt.Fprintf(out, "%-16s%-12d%-6d%-6d%-8s%-10d`\n%s%s", f.name, stamp, 0, 0, "100644", len(f.data), f.data, strings.Repeat("\n", len(f.data)%2))
	}
	return out.Bytes(), errors.Join(errHead, errBody)
}
