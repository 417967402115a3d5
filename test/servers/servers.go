// Package servers starts real etcd, Consul and Nomad servers for a test, on
// loopback and without root. Each ends with its test.
package servers

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/test/tools"
)

const startTimeout = 2 * time.Minute

// Options choose a server's variant.
type Options struct {
	// Auth turns on etcd's users or the ACLs, denying by default.
	Auth bool
	// TLS, if set, makes the server speak only TLS and require a client certificate.
	TLS *Certificates
	// Quota, if set, is how many bytes etcd's database may have.
	Quota int64
}

func (o Options) scheme() string {
	if o.TLS != nil {
		return "https"
	}
	return "http"
}

// freePorts returns n ports that were free a moment ago.
func freePorts(tb testing.TB, n int) []int {
	ports := make([]int, n)
	for i := range ports {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(tb, err)
		defer func() { require.NoError(tb, listener.Close()) }()
		ports[i] = listener.Addr().(*net.TCPAddr).Port
	}
	return ports
}

func writeFile(tb testing.TB, dir, name, content string) string {
	path := filepath.Join(dir, name)
	require.NoError(tb, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// run starts a program, and returns once ready succeeds. A program that cannot
// be had skips the test, except in CI.
func run(tb testing.TB, ready func() error, name string, args ...string) (stop func()) {
	path, err := tools.Find(name)
	tools.Need(tb, err)
	log, err := os.Create(filepath.Join(tb.TempDir(), name+".log"))
	require.NoError(tb, err)
	cmd := exec.Command(path, args...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "CHECKPOINT_DISABLE=1"}
	require.NoError(tb, cmd.Start())
	exited := make(chan struct{})
	go func() {
		_, _ = cmd.Wait(), log.Close()
		close(exited)
	}()
	stop = func() {
		_ = cmd.Process.Kill()
		<-exited
	}
	tb.Cleanup(stop)

	deadline := time.After(startTimeout)
	for err = ready(); err != nil; err = ready() {
		select {
		case <-time.After(50 * time.Millisecond):
			continue
		case <-exited:
		case <-deadline:
		}
		output, _ := os.ReadFile(log.Name())
		tb.Fatalf("%s did not start: %v\n%s", name, err, output)
	}
	return stop
}
