package host_test

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/host"
)

func TestOnlyWhatNetreapWroteIsReplaced(t *testing.T) {
	dir := t.TempDir()
	written, path := host.Written(filepath.Join(dir, "own/list")), filepath.Join(dir, "etc/file")
	write := func(text string, want host.Change, holds string) {
		t.Helper()
		planned, err := written.Plan(host.File{Path: path, Text: text})
		require.NoError(t, err)
		done, err := written.Write(host.File{Path: path, Text: text})
		require.NoError(t, err)
		now, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Equal(t, []host.Change{want, want}, []host.Change{planned, done})
		assert.Equal(t, holds, string(now))
	}
	write("a", host.Created, "a")
	write("a", host.Unchanged, "a")
	write("b", host.Updated, "b")
	require.NoError(t, os.WriteFile(path, []byte("edited"), 0o600))
	write("b", host.Kept, "edited")
	write("c", host.Kept, "edited")
}

func TestKernels(t *testing.T) {
	for release, fits := range map[string]bool{"5.10.0-28-amd64": true, "6.1.0": true, "4.18.0-553.el8_10.x86_64": true, "5.4.0-150-generic": false, "4.19.0": false, "": false} {
		assert.Equal(t, fits, host.CheckKernel(release) == nil, release)
	}
}

func TestOverlappingRoutes(t *testing.T) {
	ranges := []netip.Prefix{netip.MustParsePrefix("10.128.0.0/12"), {}}
	for route, overlaps := range map[string]bool{
		`"dst": "default", "gateway": "10.0.0.1", "dev": "eth0"`:                false,
		`"dst": "10.0.0.0/8", "gateway": "10.0.0.1", "dev": "eth0"`:             false,
		`"dst": "10.128.1.0/24", "gateway": "10.128.0.9", "dev": "cilium_host"`: false,
		`"dst": "172.17.0.0/16", "dev": "docker0"`:                              false,
		`"dst": "10.0.0.0/8", "dev": "eth0"`:                                    true,
		`"dst": "10.128.0.7", "dev": "eth0"`:                                    true,
		`"dst": "10.130.0.0/16", "gateway": "10.0.0.1", "dev": "tun0"`:          true,
	} {
		assert.Equal(t, overlaps, host.CheckRoutes("[{"+route+"}]", ranges) != nil, route)
	}
}
