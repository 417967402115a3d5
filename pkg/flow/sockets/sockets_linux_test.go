package sockets

import (
	"net"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/flow"
)

func TestReadFindsAnIdleConnectionAndItsDirection(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = listener.Close() }()
	conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}}).Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	defer func() { _ = conn.Close() }()
	client, server := netip.MustParseAddrPort(conn.LocalAddr().String()), netip.MustParseAddrPort(listener.Addr().String())

	all, found, err := Read("/proc", map[netip.Addr]bool{client.Addr(): true, server.Addr(): true})
	require.NoError(t, err)
	assert.True(t, found[server.Addr()])
	assert.Subset(t, all, []Connection{{flow.TCP, client, server, false}, {flow.TCP, server, client, true}})

	all, found, err = Read("/proc", map[netip.Addr]bool{netip.MustParseAddr("203.0.113.77"): true})
	require.NoError(t, err)
	assert.Empty(t, all)
	assert.Empty(t, found)
}
