package main

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// No agent and no operator runs in this test.
func TestCheckFailsOnlyForANetworkThatIsCertainlyGone(t *testing.T) {
	const own = "/proc/self/ns/net"
	_, err := linkMissing(own, "lo")
	mayEnter := err == nil
	for name, c := range map[string]struct {
		netns, link string
		gone        bool
	}{
		"the link is there":        {own, "lo", false},
		"the link is missing":      {own, "nothing0", mayEnter},
		"the namespace is missing": {"/nonexistent", "lo", true},
		"it is no namespace":       {os.DevNull, "lo", false},
		"none is named":            {"", "lo", false},
	} {
		dir := t.TempDir()
		calls := filepath.Join(dir, "calls")
		for _, plugin := range []string{delegateName, "portmap"} {
			script := "#!/bin/sh\necho " + plugin + " $CNI_COMMAND >>" + calls + "\n"
			require.NoError(t, os.WriteFile(filepath.Join(dir, plugin), []byte(script), 0o700))
		}
		var stdout bytes.Buffer
		env := environment{"CNI_COMMAND=CHECK", "CNI_NETNS=" + c.netns, "CNI_IFNAME=" + c.link, "CNI_PATH=" + dir}
		status := run(t.Context(), "netreap-cni", env, strings.NewReader(`{"name": "cilium"}`), &stdout, io.Discard)
		called, _ := os.ReadFile(calls)
		if assert.Equal(t, c.gone, status != 0, name); c.gone {
			assert.Equal(t, "cilium-cni DEL\nportmap DEL\n", string(called), name)
			assert.Contains(t, stdout.String(), "has no "+c.link, name)
		} else {
			assert.Empty(t, string(called)+stdout.String(), name)
		}
	}
}

func TestAPluginBehindThisOneGetsAllButCheck(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "portmap"), []byte("#!/bin/sh\necho $CNI_COMMAND\n"), 0o700))
	for command, want := range map[string]string{"ADD": "ADD\n", "DEL": "DEL\n", "CHECK": ""} {
		var stdout bytes.Buffer
		env := environment{"CNI_COMMAND=" + command, "CNI_NETNS=/nonexistent", "CNI_IFNAME=eth0", "CNI_PATH=" + dir}
		assert.Zero(t, run(t.Context(), "netreap-cni", env, strings.NewReader(`{"run": "portmap"}`), &stdout, io.Discard), command)
		assert.Equal(t, want, stdout.String())
	}
}
