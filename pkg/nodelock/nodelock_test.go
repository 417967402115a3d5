package nodelock

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/grant"
)

func newLock(t *testing.T, agentSocket string) *Lock {
	l := New(agentSocket, "")
	t.Cleanup(l.Release)
	return l
}

func TestEveryPathToTheSocketLeadsToOneLock(t *testing.T) {
	root := t.TempDir()
	socket := filepath.Join(root, "run", "cilium.sock")
	require.NoError(t, os.Mkdir(filepath.Dir(socket), 0o700))
	owner := newLock(t, socket)
	require.NoError(t, owner.Take(t.Context()))

	for link, target := range map[string]string{"folder": "run", "absolute.sock": socket, "relative.sock": "run/cilium.sock"} {
		require.NoError(t, os.Symlink(target, filepath.Join(root, link)))
	}
	for _, path := range []string{"run/cilium.sock", "folder/cilium.sock", "absolute.sock", "relative.sock"} {
		assert.ErrorIs(t, newLock(t, filepath.Join(root, path)).Take(t.Context()), ErrTaken, path)
	}
	require.NoError(t, owner.Take(t.Context()))
	require.ErrorIs(t, newLock(t, socket).Take(t.Context()), ErrTaken, "the owner's second look keeps the lock")
	owner.Release()
	require.NoError(t, newLock(t, socket).Take(t.Context()))
}

func TestTheOwnerComesFirstInANewDirectory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := filepath.Join(t.TempDir(), "run")
		owner, other := newLock(t, dir+"/cilium.sock"), newLock(t, dir+"/cilium.sock")
		require.NoError(t, os.Mkdir(dir, 0o700))
		require.NoError(t, owner.Take(t.Context()))
		require.ErrorIs(t, other.Take(t.Context()), ErrTaken)

		require.NoError(t, os.Remove(dir))
		require.ErrorIs(t, owner.Take(t.Context()), os.ErrNotExist)
		require.True(t, owner.Held())
		require.NoError(t, os.Mkdir(dir, 0o700))
		require.ErrorIs(t, other.Take(t.Context()), ErrTaken)
		require.NoError(t, owner.Take(t.Context()))
		time.Sleep(courtesy)
		require.ErrorIs(t, other.Take(t.Context()), ErrTaken)

		// An owner that comes too late has lost the node.
		require.NoError(t, os.Remove(dir))
		require.NoError(t, os.Mkdir(dir, 0o700))
		require.ErrorIs(t, other.Take(t.Context()), ErrTaken)
		time.Sleep(courtesy)
		require.NoError(t, other.Take(t.Context()))
		require.ErrorIs(t, owner.Take(t.Context()), ErrTaken)
		require.False(t, owner.Held())
	})
}

func TestWhereAnOperatorWithNoLockIsLookedFor(t *testing.T) {
	for _, c := range []struct {
		agent, own string
		want       []string
	}{
		{"/var/run/cilium/cilium.sock", grant.DefaultSocket, []string{grant.DefaultSocket}},
		{"/var/run/cilium/cilium.sock", "", []string{grant.DefaultSocket}},
		{"/run/cilium/cilium.sock", "/run/mine.sock", []string{"/run/mine.sock", grant.DefaultSocket}},
		{"/srv/cilium.sock", "/run/mine.sock", []string{"/run/mine.sock"}},
		{"/srv/cilium.sock", "", nil},
	} {
		assert.Equal(t, c.want, cniSockets(c.agent, c.own), "%+v", c)
	}
}
