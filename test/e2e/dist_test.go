//go:build e2e

package e2e

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/test/lab"
	"github.com/netreap/netreap/test/tools"
)

const distVersion = "v0.0.1-test"

// distFiles is a release for the test's own platform: the path of its archive and package, less the ending.
type distFiles string

// buildDist builds a release, unless NETREAP_E2E_DIST names one that is built already.
func buildDist(t *testing.T) distFiles {
	t.Helper()
	if built := os.Getenv("NETREAP_E2E_DIST"); built != "" {
		return distFiles(built)
	}
	out := t.TempDir()
	cmd := exec.Command("go", "run", "./tools/dist", "-version", distVersion, "-out", out, "-platforms", "linux/"+runtime.GOARCH, "-trimpath=false")
	cmd.Dir = checkoutPath(t, ".")
	require.NoError(t, tools.Run(cmd))
	return distFiles(filepath.Join(out, "netreap_"+distVersion+"_linux_"+runtime.GOARCH))
}

func (d distFiles) installPackage(t *testing.T, host *lab.Host) {
	t.Helper()
	shellOn(t, host, "mkdir -p /var/lib/dpkg; dpkg --log=/dev/null --install "+string(d)+".deb")
}

func (d distFiles) installArchive(t *testing.T, host *lab.Host) {
	t.Helper()
	shellOn(t, host, `mkdir -p /usr/share/netreap /opt/cni/bin
tar -xzf `+string(d)+`.tar.gz -C /usr/share/netreap --strip-components 1
mv /usr/share/netreap/netreap /usr/bin/
mv /usr/share/netreap/netreap-cni /opt/cni/bin/`)
}

func (d distFiles) testContents(t *testing.T, host *lab.Host) {
	dir := filepath.Dir(string(d))
	require.Equal(t, 4, strings.Count(shellOn(t, host, "cd "+dir+"; sha256sum --check --strict SHA256SUMS"), ": OK\n"))
	for _, program := range []string{"/usr/bin/netreap", "/opt/cni/bin/netreap-cni"} {
		binary, err := elf.Open(host.Path(program))
		require.NoError(t, err)
		require.Nil(t, binary.Section(".interp"), "%s needs a dynamic loader", program)
		require.NoError(t, binary.Close())
	}
	// The image's one layer is its largest blob. The program runs with nothing else in its root.
	require.Equal(t, "netreap "+distVersion+"\n", shellOn(t, host, "cd "+dir+`; mkdir oci root; tar -xf *_oci.tar -C oci
tar -xzf "$(ls -S oci/blobs/sha256/* | sed -n 1p)" -C root
chroot root /usr/bin/netreap version`))
}
