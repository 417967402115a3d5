package instances

import (
	"io"
	"log/slog"
	"strings"
	"testing"

	"github.com/cilium/hive/cell"
	"github.com/stretchr/testify/require"
)

func TestOneReaderThatWorksDoesNotHideAnotherThatFails(t *testing.T) {
	var log strings.Builder
	health, state := cell.NewSimpleHealth()
	o := outage{log: slog.New(slog.NewTextHandler(&log, nil)), health: health}
	one, other := o.reader(), o.reader()
	for range 3 {
		one(io.EOF)
		other(nil)
		require.Equal(t, cell.StatusDegraded, state.Level)
	}
	other(io.EOF)
	one(nil)
	require.Equal(t, cell.StatusDegraded, state.Level)
	other(nil)
	require.Equal(t, cell.StatusOK, state.Level)
	require.Equal(t, 1, strings.Count(log.String(), "\n"))
}
