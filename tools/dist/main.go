// Command dist builds a release: static binaries in archives and in deb and rpm
// packages, an OCI image, and checksums. It needs only Go, and the same source
// gives the same bytes. Run it at the root of the checkout.
package main

import (
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

func main() {
	r := release{source: os.DirFS(".")}
	flag.StringVar(&r.version, "version", "devel", "the release's name")
	flag.BoolVar(&r.trimpath, "trimpath", true, "keep the builder's paths out of the binaries")
	out := flag.String("out", "dist", "the `directory` to write to")
	list := flag.String("platforms", "linux/amd64,linux/arm64,darwin/arm64", "what to build for: linux or darwin, on amd64 or arm64")
	flag.Parse()

	platforms, err := parsePlatforms(*list)
	// This is the form of an image's tag, which is also safe in a file's name.
	if !regexp.MustCompile(`^[0-9A-Za-z][0-9A-Za-z.-]{0,127}$`).MatchString(r.version) {
		err = fmt.Errorf("-version %q: use letters, digits, dots and dashes", r.version)
	}
	if flag.NArg() > 0 {
		err = fmt.Errorf("unexpected argument %q", flag.Arg(0))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "dist:", err)
		os.Exit(2)
	}
	if err := r.write(*out, platforms); err != nil {
		fmt.Fprintln(os.Stderr, "dist:", err)
		os.Exit(1)
	}
}

func (r release) write(out string, platforms []platform) error {
	shared, err := r.sharedFiles()
	if err != nil {
		return err
	}
	artifacts := map[string][]byte{}
	var linux []build
	for _, p := range platforms {
		fmt.Fprintf(os.Stderr, "dist: building for %s/%s\n", p.OS, p.Arch)
		b, err := r.build(p)
		if err != nil {
			return err
		}
		name := fmt.Sprintf("netreap_%s_%s_%s", r.version, p.OS, p.Arch)
		if artifacts[name+".tar.gz"], err = tarGzip(under(name, slices.Concat(b.programs(), shared))); err != nil {
			return err
		}
		if p.OS == "linux" {
			linux = append(linux, b)
			for _, format := range []string{"deb", "rpm"} {
				if artifacts[name+"."+format], err = linuxPackage(format, r.version, b, shared); err != nil {
					return err
				}
			}
		}
	}
	if len(linux) > 0 {
		if artifacts["netreap_"+r.version+"_oci.tar"], err = image(r.version, linux); err != nil {
			return err
		}
	}
	return save(out, artifacts)
}

func save(out string, artifacts map[string][]byte) error {
	err := os.MkdirAll(out, 0o755)
	var sums strings.Builder
	for _, name := range slices.Sorted(maps.Keys(artifacts)) {
		fmt.Fprintf(&sums, "%x  %s\n", sha256.Sum256(artifacts[name]), name)
		err = errors.Join(err, os.WriteFile(filepath.Join(out, name), artifacts[name], 0o644))
	}
	if err != nil {
		return err
	}
	fmt.Print(sums.String())
	return os.WriteFile(filepath.Join(out, "SHA256SUMS"), []byte(sums.String()), 0o644)
}
