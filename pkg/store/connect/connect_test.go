package connect_test

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/store/connect"
)

func TestParseOptions(t *testing.T) {
	for text, want := range map[string]map[string]string{
		"":               {},
		` {"a": "b,c"} `: {"a": "b,c"},
		"a=b, c=d=e,":    {"a": "b", "c": "d=e"},
		"a=b,c,d=":       {"a": "b,c", "d": ""},
	} {
		got, err := connect.ParseOptions(text)
		require.NoError(t, err, text)
		require.Equal(t, want, got, text)
	}
	for _, text := range []string{"secret", "=secret", `{"a": secret}`, `{"secret": 1}`} {
		_, err := connect.ParseOptions(text)
		require.ErrorIs(t, err, store.ErrSettings, text)
		require.NotContains(t, err.Error(), "secret")
	}
}

func TestWrongSettingsAreNamed(t *testing.T) {
	type options = map[string]string
	for name, settings := range map[string]store.Settings{
		"zookeeper":             {Kind: "zookeeper"},
		"etcd.address":          {Kind: "etcd"},
		"etcd.config":           {Kind: "etcd", Options: options{"etcd.config": "absent.yaml"}},
		"etcd.keepaliveTimeout": {Kind: "etcd", Options: options{"etcd.address": "127.0.0.1:1", "etcd.keepaliveTimeout": "soon"}},
		"consul.tlsconfig":      {Kind: "consul", Options: options{"consul.tlsconfig": "absent.yaml"}},
		"consul.address":        {Kind: "consul", Options: options{"consul.address": "ftp://127.0.0.1:1"}},
	} {
		_, err := connect.Open(slog.Default(), settings)
		require.ErrorIs(t, err, store.ErrSettings, name)
		require.ErrorContains(t, err, name)
	}
}
