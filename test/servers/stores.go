package servers

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/store/connect"
)

// Open connects to a store until the test ends.
func Open(tb testing.TB, settings store.Settings) store.Store {
	s, err := connect.Open(slog.New(slog.DiscardHandler), settings)
	require.NoError(tb, err)
	tb.Cleanup(s.Close)
	return s
}

// EachStore runs test on a new etcd and on a new Consul.
func EachStore(t *testing.T, test func(*testing.T, store.Store)) {
	t.Run("etcd", func(t *testing.T) { test(t, Open(t, Etcd(t))) })
	t.Run("consul", func(t *testing.T) { test(t, Open(t, Consul(t))) })
}
