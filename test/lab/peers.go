//go:build linux

package lab

import (
	"os/exec"
	"path/filepath"

	"github.com/netreap/netreap/test/tools"
)

// DebianProgram returns the command that runs a program of one of Debian's packages, such as "haproxy" and "sbin/haproxy".
// The package is unpacked into the cache with the libraries that the machine lacks. Installing it might start a service.
func DebianProgram(pkg, path string) ([]string, error) {
	dir, err := unpack("debian-"+pkg, pkg+` $(apt-get install --simulate --no-install-recommends `+pkg+` | awk '/^Inst lib/ {print $2}')`)
	libraries, _ := filepath.Glob(dir + "/usr/lib/*-linux-*") // The pattern is well formed.
	return []string{"/usr/bin/env", "LD_LIBRARY_PATH=" + append(libraries, "")[0], filepath.Join(dir, "usr", path)}, err
}

// CoreDNSVersion is the release that the function CoreDNS builds.
const CoreDNSVersion = "v1.15.0"

// coreDNSMain has only the plugins that the benchmark uses, which spares most of the build.
const coreDNSMain = `package main

import (
	"github.com/coredns/coredns/coremain"
	_ "github.com/coredns/coredns/plugin/bind"
	_ "github.com/coredns/coredns/plugin/cache"
	_ "github.com/coredns/coredns/plugin/hosts"
)

func main() { coremain.Run() }
`

// CoreDNS builds that DNS server from its Go module, once, and returns its path.
func CoreDNS() (string, error) {
	dir, err := tools.Cached("coredns-"+CoreDNSVersion, func(dir string) error {
		err := writeFiles(dir, map[string]string{"main.go": coreDNSMain, "go.mod": "module peer\n\ngo 1.26\n\nrequire github.com/coredns/coredns " + CoreDNSVersion + "\n"})
		if err != nil {
			return err
		}
		build := exec.Command("env", "CGO_ENABLED=0", "go", "build", "-mod=mod", "-o", "coredns", ".")
		build.Dir = dir
		return tools.Run(build)
	})
	return filepath.Join(dir, "coredns"), err
}
