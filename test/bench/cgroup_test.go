//go:build bench

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// memoryCgroup limits a process's memory as a container runtime would: past the limit, the kernel kills it.
type memoryCgroup struct{ dir string }

// newMemoryCgroup makes one that goes when the test ends. Its process must have ended by then.
func newMemoryCgroup(t *testing.T, mebibytes int) memoryCgroup {
	t.Helper()
	memberships, err := os.ReadFile("/proc/self/cgroup")
	require.NoError(t, err)
	// In version 2, only the root may have both processes and children with limits.
	parent, limitFile := "/sys/fs/cgroup", "memory.max"
	for line := range strings.Lines(string(memberships)) {
		if _, own, isVersion1 := strings.Cut(strings.TrimSpace(line), ":memory:"); isVersion1 {
			parent, limitFile = filepath.Join("/sys/fs/cgroup/memory", own), "memory.limit_in_bytes"
		}
	}
	dir, err := os.MkdirTemp(parent, "netreap-bench-")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.Remove(dir)) })
	require.NoError(t, os.WriteFile(filepath.Join(dir, limitFile), []byte(strconv.Itoa(mebibytes<<20)), 0))
	return memoryCgroup{dir}
}

// launcher goes before a command, which then starts only once its process has been added.
func (c memoryCgroup) launcher() []string {
	return []string{"sh", "-c", fmt.Sprintf(`until grep -q %s /proc/self/cgroup; do sleep 0.01; done; exec "$@"`, filepath.Base(c.dir)), "sh"}
}

func (c memoryCgroup) add(t *testing.T, pid int) {
	t.Helper()
	require.NoError(t, os.WriteFile(filepath.Join(c.dir, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0))
}
