package flows

import (
	"io/fs"
	"net/netip"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAMissingProcIsNamedAsTheCause(t *testing.T) {
	_, err := connectionsIn(filepath.Join(t.TempDir(), "missing"), map[netip.Addr]bool{})
	require.ErrorIs(t, err, errNoNamespace)
	require.ErrorIs(t, err, fs.ErrNotExist)
}
