package manage

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestUndoRefusesAChangeThatALaterOneTouched(t *testing.T) {
	s, dir := newSite(t, "etcd"), t.TempDir()
	run := func(args ...string) (string, error) {
		var out strings.Builder
		root := newRoot(map[string]string{"kvstore": "etcd", "kvstore-opts": s.options()})
		root.SetOut(&out)
		root.SetErr(&out)
		root.SetArgs(append([]string{"policy"}, args...))
		err := root.Execute()
		return out.String(), err
	}
	// The third and fourth changes leave "a" as the first did.
	for _, write := range [][2]string{{"a", "host"}, {"b", "host"}, {"a", "world"}, {"a", "host"}} {
		file := filepath.Join(dir, write[0]+".yaml")
		require.NoError(t, os.WriteFile(file, []byte(`{endpointSelector: {}, ingress: [{fromEntities: [`+write[1]+`]}]}`), 0o644))
		_, err := run("apply", "-m", "clear\x1b[2J", file)
		require.NoError(t, err)
	}
	_, err := run("undo", "1")
	assert.ErrorContains(t, err, `change 1 cannot be undone: change 3, by `)
	out, err := run("undo", "2")
	require.NoError(t, err)
	assert.Contains(t, out, "deleted b")
	out, err = run("log")
	require.NoError(t, err)
	assert.Contains(t, out, `"clear\x1b[2J"`)
	_, err = run("delete", "a", "-m", strings.Repeat("x", 1001))
	assert.ErrorContains(t, err, "--message has 1001 bytes")
}
