//go:build promises

package promises

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/test/servers"
	"github.com/netreap/netreap/test/tools"
)

// netreap is one build, with the environment in which it runs.
type netreap struct {
	path string
	env  []string
}

// builds gives the release and this checkout. Neither finds an agent or a Nomad unless env names one.
func builds(t *testing.T, env ...string) (released, current netreap) {
	env = slices.Concat([]string{"HOME=" + t.TempDir(), "CILIUM_SOCK=" + filepath.Join(t.TempDir(), "absent"), "NOMAD_ADDR=http://127.0.0.1:1"}, env)
	path, err := tools.ReleasedBinary()
	require.NoError(t, err)
	current = netreap{filepath.Join(t.TempDir(), "netreap"), env}
	require.NoError(t, tools.Build(current.path, "./operator"))
	return netreap{path, env}, current
}

// try returns what it prints on standard output, and its exit status.
func (n netreap) try(t *testing.T, args ...string) (stdout string, status int, stderr string) {
	t.Helper()
	var errorText bytes.Buffer
	cmd := exec.CommandContext(t.Context(), n.path, args...)
	cmd.Env, cmd.Stderr = n.env, &errorText
	out, err := cmd.Output()
	if _, ran := errors.AsType[*exec.ExitError](err); !ran {
		require.NoError(t, err)
	}
	return string(out), cmd.ProcessState.ExitCode(), errorText.String()
}

func (n netreap) run(t *testing.T, args ...string) string {
	t.Helper()
	stdout, status, stderr := n.try(t, args...)
	require.Zero(t, status, "%s %q: %s%s", n.path, args, stdout, stderr)
	return stdout
}

// operator is a running netreap that has no agent.
type operator struct {
	api, metrics string
	stop         func()
}

func freeAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = listener.Close() }()
	return listener.Addr().String()
}

// lead starts the build with the cluster role, and waits until it is the leader.
func (n netreap) lead(t *testing.T, args ...string) operator {
	o := operator{api: freeAddress(t), metrics: freeAddress(t)}
	cmd := exec.Command(n.path, append([]string{"--role=cluster", "--api-address=" + o.api, "--metrics-address=" + o.metrics}, args...)...)
	cmd.Env, cmd.Stderr = n.env, t.Output()
	require.NoError(t, cmd.Start())
	o.stop = func() { _, _ = cmd.Process.Signal(syscall.SIGTERM), cmd.Wait() } // It may have been stopped before.
	t.Cleanup(o.stop)
	require.Eventually(t, func() bool {
		stdout, _, _ := n.try(t, "status", "-o", "json", "--api-address="+o.api)
		return strings.Contains(stdout, `"leading"`)
	}, time.Minute, 100*time.Millisecond)
	return o
}

var (
	commandLine = regexp.MustCompile(`(?m)^  ([a-z][a-z-]*) +[A-Z]`)
	flagLine    = regexp.MustCompile(`(?m)^ +(-\w, )?(--[a-z0-9-]+)( \w+)?(?:\[=\S+\])?(?:  +.*?)?( \(default [^:].*\))?$`)
)

// surface has a line for each command, and for each of its flags with its type, its letter and its default.
func (n netreap) surface(t *testing.T, command ...string) (lines []string) {
	help, name := n.run(t, append(command, "--help")...), strings.Join(append([]string{"netreap"}, command...), " ")
	_, help, _ = strings.Cut(help, "Usage:")
	lines = append(lines, name)
	for _, flag := range flagLine.FindAllStringSubmatch(help, -1) {
		lines = append(lines, name+" "+flag[2]+flag[3]+flag[4])
		if flag[1] != "" {
			lines = append(lines, name+" "+flag[1]+flag[2])
		}
	}
	_, listed, _ := strings.Cut(help, "Available Commands:")
	listed, _, _ = strings.Cut(listed, "\n\n")
	for _, sub := range commandLine.FindAllStringSubmatch(listed, -1) {
		lines = append(lines, n.surface(t, append(slices.Clip(command), sub[1])...)...)
	}
	return lines
}

// TestCommandsAndFlagsRemain also covers the environment variables, whose names follow from the flags'.
func TestCommandsAndFlagsRemain(t *testing.T) {
	released, current := builds(t, "NETREAP_GC_GRACE=7m")
	before, after := released.surface(t), current.surface(t)
	require.Contains(t, before, "netreap policy apply --prune")
	require.Contains(t, before, `netreap --api-address string (default "127.0.0.1:9234")`)
	for _, line := range before {
		assert.True(t, slices.Contains(after, line), "this is gone or has changed: %s", line)
	}
	assert.Regexp(t, `gc-grace +7m`, current.run(t, "config"))
}

// TestMetricsRemain compares the references, which a test in each tree holds to its source. No one process serves every series.
func TestMetricsRemain(t *testing.T) {
	metrics := func(tree string) (rows []string) {
		text, err := os.ReadFile(filepath.Join(tree, "docs", "reference.md"))
		require.NoError(t, err)
		return regexp.MustCompile("(?m)^\\| `netreap_\\w+` \\|[^|]*\\|[^|]*\\|").FindAllString(string(text), -1)
	}
	released, current := trees(t)
	require.Greater(t, len(metrics(released)), 15)
	assert.Subset(t, metrics(current), metrics(released))
}

func TestRoutesRemain(t *testing.T) {
	settings := servers.Etcd(t)
	released, current := builds(t)
	status := func(o operator, path string) (found string) {
		for _, address := range []string{o.api, o.metrics} {
			response, err := http.Get("http://" + address + path)
			require.NoError(t, err)
			require.NoError(t, response.Body.Close())
			found += fmt.Sprintln(response.StatusCode != http.StatusNotFound, response.Header.Get("Content-Type"))
		}
		return found
	}
	before := released.lead(t, append(kvstoreFlags(settings), "--cluster-name=before")...)
	after := current.lead(t, append(kvstoreFlags(settings), "--cluster-name=after")...)
	for _, path := range strings.Fields("/ /page.css /page.js /dom.js /map.js /tables.js /v1/status /v1/doctor /v1/cluster /v1/map /metrics /healthz /readyz") {
		require.Contains(t, status(before, path), "true", path)
		assert.Equal(t, status(before, path), status(after, path), path)
	}
}
