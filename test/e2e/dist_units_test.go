//go:build e2e

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/test/tools"
)

func TestShippedUnitsAreValid(t *testing.T) {
	_, err := exec.LookPath("systemd-analyze")
	tools.Need(t, err)
	// systemd wants the programs and units that a unit names to exist.
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "docker.service"), []byte("[Service]\nExecStart=/bin/true\n"), 0o644))
	for _, name := range []string{"cilium-agent.service", "cilium-etcd.service", "netreap-server.service", "netreap-leader.service", "netreap-renew.service"} {
		unit := strings.ReplaceAll(shippedFile(t, "nomad/systemd/"+name), "/usr/bin/docker", "/bin/true")
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(unit), 0o644))
		out, err := exec.Command("systemd-analyze", "verify", filepath.Join(dir, name)).CombinedOutput()
		require.NoError(t, err, "%s", out)
		require.NotContains(t, string(out), name)
	}
}
