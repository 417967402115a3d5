package sim_test

import (
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

const waitsForOwner = "another operator owns this node"

// process is an operator that a test starts beside the site's own.
type process struct {
	*exec.Cmd
	site    *site
	logFile string
}

func (s *site) spawn(args ...string) *process {
	p := &process{Cmd: s.Command(s.binary, args...), site: s, logFile: filepath.Join(s.t.TempDir(), "log")}
	log, err := os.Create(p.logFile)
	require.NoError(s.t, err)
	p.Stderr = log
	require.NoError(s.t, errors.Join(p.Start(), log.Close()))
	s.t.Cleanup(func() {
		if p.kill(); s.t.Failed() {
			s.t.Log(args, "\n", p.log())
		}
	})
	return p
}

func (p *process) kill() {
	_ = p.Process.Kill() // It may have ended already.
	_ = p.Wait()
}

func (p *process) log() string {
	text, _ := os.ReadFile(p.logFile)
	return string(text)
}

func (p *process) awaitLog(text string) {
	p.site.t.Helper()
	p.site.eventually(func(c *assert.CollectT) { require.Contains(c, p.log(), text) })
}

// awaitWaiting fails as soon as the operator goes to work instead.
func (p *process) awaitWaiting() {
	p.site.t.Helper()
	p.site.eventually(func(c *assert.CollectT) { require.Regexp(c, waitsForOwner+"|Found the agent", p.log()) })
	require.NotContains(p.site.t, p.log(), "Found the agent")
}

// address is where a server listens that was given port 0.
func (p *process) address(module string) (address string) {
	p.site.eventually(func(c *assert.CollectT) {
		for line := range strings.Lines(p.log()) {
			if strings.Contains(line, "Listening") && strings.Contains(line, module) {
				address = regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(line)
			}
		}
		require.NotEmpty(c, address)
	})
	return address
}

// otherSettings are those of an operator that has nothing in common with the
// site's but the agent. Its policies let stranger reach web, and not friend.
func (s *site) otherSettings() []string {
	s.commit(store.Op{Key: "other/web", Value: []byte(allow("web", "stranger"))})
	return []string{"--policies-prefix=other", "--cni-socket=" + filepath.Join(s.Agent.Dir, "other.sock")}
}

func (s *site) candidates(t require.TestingT) []store.Entry {
	entries, _, err := s.kv.List(s.t.Context(), keys.Folder(cluster.Election()))
	require.NoError(t, err)
	return entries
}

func TestASecondOperatorTouchesNothing(t *testing.T) {
	onEachAgent(t, func(t *testing.T, s *site) {
		s.commit(putOp("web", allow("web", "friend")))
		s.restartOperator()
		s.awaitVerdicts(true, false)
		s.awaitLog("This operator is the leader")

		ownDir := filepath.Join(t.TempDir(), "policies")
		second := s.spawn(append(s.otherSettings(), "--policy-dir="+ownDir, "--cluster-name=other", "--doctor-interval=50ms",
			"--metrics-address=127.0.0.1:0", "--api-address=127.0.0.1:0")...)
		second.awaitWaiting()

		response, err := http.Get("http://" + second.address("metrics") + "/readyz")
		require.NoError(t, err)
		body, err := io.ReadAll(response.Body)
		require.NoError(t, errors.Join(err, response.Body.Close()))
		assert.Equal(t, http.StatusServiceUnavailable, response.StatusCode)
		assert.Contains(t, string(body), "waiting for another operator")
		for _, command := range []string{"status", "doctor"} {
			out, err := s.Command(s.binary, command, "--api-address="+second.address("api")).CombinedOutput()
			assert.Error(t, err, command)
			assert.Contains(t, string(out), waitsForOwner, command)
		}
		second.awaitLog("second-operator")

		// The owner keeps the node through restarts of the agent, and goes on with its work.
		for range 3 {
			require.NoError(t, s.Agent.Start())
			late := s.run("late")
			s.eventually(func(c *assert.CollectT) { require.Contains(c, s.Agent.Labels(late), "netreap:nomad.job_id=late") })
			s.awaitVerdicts(true, false)
		}
		s.awaitCurrent()

		second.awaitWaiting()
		assert.NoDirExists(t, ownDir)
		assert.NoFileExists(t, filepath.Join(s.Agent.Dir, "other.sock"))
		other := keys.Cluster("other")
		for _, prefix := range []string{other.Reports(), other.Nodes(), other.Election(), other.Config()} {
			entries, _, err := s.kv.List(t.Context(), prefix)
			require.NoError(t, err)
			assert.Empty(t, entries, prefix)
		}
	})
}

func TestAWaitingOperatorTakesOver(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			s := newSite(t, 20)
			s.commit(putOp("web", allow("web", "friend")))
			first := s.spawn()
			s.awaitVerdicts(true, false)
			second := s.spawn()
			second.awaitWaiting()

			require.NoError(t, first.Process.Signal(signal))
			second.awaitLog("takes the node over")
			s.commit(putOp("web", allow("web", "stranger")))
			s.awaitVerdicts(false, true)
			s.awaitCurrent()
			s.eventually(func(c *assert.CollectT) {
				conn, err := net.Dial("unix", filepath.Join(s.Agent.Dir, "cni.sock"))
				require.NoError(c, err)
				require.NoError(c, conn.Close())
			})
		})
	}
}

func TestAnOperatorWaitsForOneThatTakesNoLock(t *testing.T) {
	t.Parallel()
	s := newSite(t, 20)
	s.commit(putOp("web", allow("web", "friend")))
	// The last release takes no lock, so its socket is the only sign that it runs on the node.
	listener, err := net.Listen("unix", filepath.Join(s.Agent.Dir, "cni.sock"))
	require.NoError(t, err)
	s.spawn().awaitWaiting()
	require.NoError(t, listener.Close())
	s.awaitVerdicts(true, false)
}

func TestTheClusterRoleAndCommandsNeedNoLock(t *testing.T) {
	t.Parallel()
	s := newSite(t, 20)
	s.commit(putOp("web", allow("web", "friend")))
	kvstore := []string{"--role=cluster", "--cluster-name=simulated", "--kvstore=etcd"}
	var options []string
	for name, value := range s.etcd.Settings.Options {
		options = append(options, name+"="+value)
	}
	kvstore = append(kvstore, "--kvstore-opts="+strings.Join(options, ","))
	before := s.spawn(kvstore...)
	before.awaitLog("This operator is the leader")

	s.restartOperator("--role=node")
	s.awaitVerdicts(true, false)
	require.NoError(t, before.Process.Signal(syscall.SIGTERM))
	s.spawn(kvstore...).awaitLog("This operator is the leader")

	out, _ := s.Command(s.binary, "doctor", "--local").CombinedOutput() // A simulated node has findings.
	require.Contains(t, string(out), "with this command's settings")
	require.NotContains(t, string(out), waitsForOwner)
}

func TestAnOwnerThatLosesTheNodeStopsItsWork(t *testing.T) {
	t.Parallel()
	s := newSite(t, 15)
	s.commit(putOp("web", allow("web", "friend")))
	// Its sockets and files are elsewhere, and its lease outlasts the test.
	own := t.TempDir()
	cniSocket := s.Agent.Dir + ".sock"
	t.Cleanup(func() { _ = os.Remove(cniSocket) })
	first := s.spawn("--policy-dir="+own, "--cni-socket="+cniSocket, "--lease-ttl=1h")
	s.awaitVerdicts(true, false)
	first.awaitLog("This operator is the leader")

	require.NoError(t, first.Process.Signal(syscall.SIGSTOP))
	s.Agent.Stop()
	require.NoError(t, os.RemoveAll(s.Agent.Dir))
	require.NoError(t, s.Agent.Start())
	second := s.spawn(s.otherSettings()...)
	second.awaitLog("Found the agent")
	require.NoError(t, first.Process.Signal(syscall.SIGCONT))

	first.awaitLog("This operator has lost the node")
	second.awaitLog("This operator is the leader")
	s.eventually(func(c *assert.CollectT) {
		require.NoFileExists(c, cniSocket)
		require.Len(c, s.candidates(c), 1)
		require.Equal(c, "other/", s.report(c).Sources[report.SourcePrefix].Prefix)
	})
	s.awaitVerdicts(false, true)

	require.NoError(t, second.Process.Signal(syscall.SIGTERM))
	first.awaitLog("takes the node over")
	s.awaitVerdicts(true, false)
}
