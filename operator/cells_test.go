package main

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/cilium/hive/cell"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"
)

// An operator often shares its environment with the agent, whose CILIUM_KVSTORE
// or CILIUM_CLUSTER_NAME has the name of one of the operator's flags.
func TestNoCiliumVariableIsASetting(t *testing.T) {
	read := func() (all cell.AllSettings) {
		h := newHive(cell.Invoke(func(s cell.AllSettings) { all = s }))
		require.NoError(t, h.Populate(slog.New(slog.DiscardHandler)))
		return all
	}
	want := read()
	require.Contains(t, want, "cluster-name")
	newRoot().Flags().VisitAll(func(flag *pflag.Flag) {
		t.Setenv("CILIUM_"+strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_")), "7")
	})
	require.Equal(t, want, read())
}
