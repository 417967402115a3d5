package store_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/store"
)

func TestHostPorts(t *testing.T) {
	require.Equal(t,
		[]string{"a.example:2379", "192.0.2.1:2379", "[2001:db8::1]:443", "unix.example:80"},
		store.HostPorts("https://user:secret@a.example:2379/", "192.0.2.1:2379", "https://[2001:db8::1]", "unix:///run/etcd.sock", "unix.example", ""))
}
