package main

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/containernetworking/cni/pkg/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/grant"
)

func useResolvConfs(t *testing.T, texts ...string) {
	before := resolvConfs
	t.Cleanup(func() { resolvConfs = before })
	resolvConfs = nil
	for _, text := range texts {
		path := filepath.Join(t.TempDir(), "resolv.conf")
		require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
		resolvConfs = append(resolvConfs, path)
	}
}

func TestTheHostsNameServer(t *testing.T) {
	useResolvConfs(t, "nameserver 127.0.0.53\nsearch .\n", "#nameserver 192.0.2.9\r\nnameserver fd00::1\r\nnameserver\t192.0.2.1 # first\r\nnameserver 192.0.2.2\r\nsearch a.example b.example # c\r\n")
	server, search := hostResolver()
	assert.Equal(t, "192.0.2.1", server.String())
	assert.Equal(t, []string{"a.example", "b.example"}, search)
}

func TestTasksGetTheResolverOnlyWhileTheFileExists(t *testing.T) {
	useResolvConfs(t, "nameserver 192.0.2.1\nsearch example.com")
	const result = `{"cniVersion":"1.0.0","future":9007199254740993}`
	settings := config{dnsFile: filepath.Join(t.TempDir(), "dns")}
	add := func(namespace string) []byte {
		return withResolver(t.Context(), []byte(result), settings, delegate{stderr: io.Discard}, namespace)
	}
	assert.Equal(t, result, string(add("shop")))

	require.NoError(t, os.WriteFile(settings.dnsFile, nil, 0o644))
	for namespace, search := range map[string][]string{
		"shop": {"shop.service.nomad", "example.com"},
		// DNS would take this one for the namespace "shop".
		"Shop": {"example.com"}, "": {"example.com"}, "a\nnameserver 192.0.2.7": {"example.com"},
	} {
		var got struct{ DNS types.DNS }
		require.NoError(t, json.Unmarshal(add(namespace), &got))
		assert.Equal(t, search, got.DNS.Search)
		// There is no namespace in which to keep the names of services from the host's name server.
		assert.Equal(t, []string{grant.Resolver, grant.Standby}, got.DNS.Nameservers)
	}
	assert.Contains(t, string(add("shop")), `"future":9007199254740993`)
}
