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

// distFiles is a release for this machine's platform, by its files' common stem.
type distFiles string

func buildDist(t *testing.T) distFiles {
	t.Helper()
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

func (d distFiles) test(t *testing.T, host *lab.Host) {
	dir := filepath.Dir(string(d))
	require.Equal(t, 3, strings.Count(shellOn(t, host, "cd "+dir+"; sha256sum --check --strict SHA256SUMS"), ": OK\n"))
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

func TestShippedUnitsAreValid(t *testing.T) {
	if _, err := exec.LookPath("systemd-analyze"); err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	// systemd wants the programs and units that a unit names to exist.
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "docker.service"), []byte("[Service]\nExecStart=/bin/true\n"), 0o644))
	for _, name := range []string{"cilium-agent.service", "cilium-etcd.service"} {
		unit := strings.ReplaceAll(shippedFile(t, "nomad/systemd/"+name), "/usr/bin/docker", "/bin/true")
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(unit), 0o644))
		out, err := exec.Command("systemd-analyze", "verify", filepath.Join(dir, name)).CombinedOutput()
		require.NoError(t, err, "%s", out)
		require.NotContains(t, string(out), name)
	}
}
