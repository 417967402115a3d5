package setup

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/server"
)

func run(t *testing.T, line string) (string, error) {
	var output strings.Builder
	root := &cobra.Command{SilenceErrors: true, SilenceUsage: true}
	root.AddCommand(Commands()...)
	root.SetOut(&output)
	root.SetErr(&output)
	root.SetArgs(strings.Fields(line))
	err := root.ExecuteContext(t.Context())
	return output.String(), err
}

func TestWrongSettingsMakeNoServer(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "server")
	for flags, want := range map[string]string{
		"--ipv4-pool 10.0.0.0/8":    "outside --ipv4-pool",
		"--ipv4-pool 10.128.0.1/12": "IPv4 network",
		"--ipv6-pool 10.0.0.0/24":   "IPv6 network",
		"--cluster-name My/Own":     "lower-case",
		"--certificate-lifetime 1s": "1m or more",
		"--address 127.0.0.1:2379":  "with no port",
	} {
		_, err := run(t, "server init --address 127.0.0.1 --dir "+dir+" "+flags)
		assert.ErrorContains(t, err, want)
	}
	assert.NoDirExists(t, dir)
	_, err := run(t, "server status --dir "+dir)
	assert.ErrorIs(t, err, server.ErrNoServer)
}

func TestAJoinFromATokenFileAndAgainWithNone(t *testing.T) {
	dir, err := os.MkdirTemp("", "server") // A test's own has too long a path for a socket.
	require.NoError(t, err)
	t.Setenv("NOMAD_TOKEN", "the leader's")
	address := fmt.Sprintf("127.%d.%d.1", 1+rand.IntN(250), rand.IntN(250))
	_, err = run(t, "server init --lead --name one --dir "+dir+" --address "+address)
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- server.Dir(dir).Run(ctx, slog.New(slog.DiscardHandler)); stop() }()
	defer func() { stop(); assert.NoError(t, <-done); assert.NoError(t, os.RemoveAll(dir)) }()
	require.NoError(t, server.Dir(dir).AwaitReady(ctx))
	env, err := os.Stat(dir + "/leader.env")
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), env.Mode())

	line, err := run(t, "server token create client --dir "+dir)
	require.NoError(t, err)
	token, client := strings.Fields(line)[3], t.TempDir()
	saved, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(token + "\r\n")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(client+"/token", []byte(saved), 0o600))
	join := "join " + address + " --name web --dir " + client
	for _, wrong := range []string{join, join + " " + token[:len(token)-1], "join " + token, "join " + token + " " + address} {
		_, err := run(t, wrong)
		require.ErrorAs(t, err, new(cli.UsageError))
		assert.NotContains(t, err.Error(), token[len(token)-20:len(token)-1])
	}
	output, err := run(t, join+" --token-file "+client+"/token")
	require.NoError(t, err)
	assert.Contains(t, output, "created")
	settings, err := os.ReadFile(client + "/netreap.yaml")
	require.NoError(t, err)
	assert.Contains(t, string(settings), "role: node")
	for _, again := range []string{join, join + " " + token} {
		output, err = run(t, again)
		require.NoError(t, err)
		assert.NotContains(t, output, "created")
	}
	output, err = run(t, "server token list --dir "+dir)
	require.NoError(t, err)
	assert.Contains(t, output, "1 of 1")
}

func TestAnAddressMayHaveBracketsOrAPort(t *testing.T) {
	for _, address := range []string{"127.0.0.1", "127.0.0.1:2382", "[127.0.0.1]"} {
		own, err := ownAddress(address)
		require.NoError(t, err, address)
		assert.Equal(t, "127.0.0.1", own)
	}
}

func TestWithNoHomeAnAuthorsFilesAreNotInTheWorkingDirectory(t *testing.T) {
	t.Setenv("HOME", "")
	t.Setenv("XDG_CONFIG_HOME", "")
	_, err := authorDir()
	assert.ErrorContains(t, err, "give --dir")
}
