//go:build e2e

package e2e

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cilium/cilium/api/v1/client/daemon"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/server"
	"github.com/netreap/netreap/test/lab"
)

const examples = "/usr/share/netreap/nomad/examples"

// joinedSite is a cluster that only netreap's own commands have set up, from its package.
type joinedSite struct {
	*site
	dist    distFiles
	servers []*lab.Node
	// standing are the verdicts that must hold through every outage.
	standing []lab.Expectation
	changes  int
}

// TestServer does what the README says on bare hosts, with certificates that last two minutes, and then loses servers.
// NETREAP_E2E_SOAK, such as 10m, is how long the probes must have run before the last step.
func TestServer(t *testing.T) {
	s := &joinedSite{dist: buildDist(t)}
	s.site = &site{Lab: lab.Start(t, lab.Options{Docker: true, Bare: true})}
	for number := range byte(3) {
		s.servers = append(s.servers, s.newServerHost(t, number+1))
	}
	require.NoError(t, s.Hub.OwnSystemDirs(t.Context()))
	for _, host := range []*lab.Host{s.Hub, s.Nodes[0].Host, s.Nodes[1].Host} {
		s.dist.installPackage(t, host)
	}
	if !t.Run("readme", s.testReadme) {
		return
	}
	began := time.Now()
	holdVerdicts(t, s.standing, func() {
		t.Run("again", s.testJoinAgain)
		t.Run("one server is replaced", s.testReplace)
		t.Run("all servers are restored", s.testRestore)
		soak, err := time.ParseDuration(cmp.Or(os.Getenv("NETREAP_E2E_SOAK"), "0s"))
		require.NoError(t, err, "NETREAP_E2E_SOAK")
		// In two minutes the certificates end once.
		for time.Since(began) < max(soak, 2*time.Minute) {
			require.NoError(t, s.change(t))
			time.Sleep(5 * time.Second)
		}
		t.Logf("the probes have run for %s", time.Since(began))
		s.awaitNewJob(t, "last")
	})
	t.Run("rights", s.testRights)
}

func (s *joinedSite) newServerHost(t *testing.T, number byte) *lab.Node {
	machine, err := s.NewMachine(t.Context(), number)
	require.NoError(t, err)
	s.dist.installPackage(t, machine.Host)
	return machine
}

var anyToken = regexp.MustCompile(`netreap1\.\S+`)

// try runs a command as a user would type it, and logs it without its tokens.
func try(t *testing.T, host *lab.Host, command string) (string, error) {
	t.Helper()
	output, err := host.Run(t.Context(), "sh", "-c", `netreap() { /usr/bin/netreap "$@"; }; `+command+" 2>&1")
	t.Log(anyToken.ReplaceAllString(fmt.Sprintf("%s$ %s\n%s", host.Name, command, output), "TOKEN"))
	if err != nil {
		return output, errors.New("the command failed")
	}
	return output, nil
}

func typeIn(t *testing.T, host *lab.Host, command string) string {
	t.Helper()
	output, err := try(t, host, command)
	require.NoError(t, err)
	return strings.TrimSpace(output)
}

func (s *joinedSite) testReadme(t *testing.T) {
	began, first := time.Now(), s.servers[0].Host
	printed := typeIn(t, first, "netreap server init --certificate-lifetime 2m")
	for _, other := range s.servers[1:] {
		typeIn(t, other.Host, regexp.MustCompile(`netreap server join .*`).FindString(printed))
	}
	join := regexp.MustCompile(`netreap join .*`).FindString(printed)
	assert.Contains(t, typeIn(t, s.Nodes[0].Host, join+" --dry-run"), "created   /etc/cilium/agent.env")
	assert.NoDirExists(t, s.Nodes[0].Path("/etc/cilium"))
	for _, node := range s.Nodes {
		// The lab's Nomad is no unit, so the lab restarts it.
		assert.Contains(t, typeIn(t, node.Host, join+" --allow-raw-exec"), "systemctl restart nomad")
		require.NoError(t, node.NomadClient.Restart(t.Context()))
	}
	typeIn(t, s.Hub, "nomad job run -detach /usr/share/netreap/nomad/netreap.nomad.hcl")
	awaitThat(t, "both operators", func() error {
		output, err := try(t, first, "netreap policy apply --wait "+examples+"/policies")
		if err == nil && !strings.Contains(output, "2 of 2") {
			return errors.New(output)
		}
		return err
	})
	typeIn(t, s.Hub, "for job in "+examples+"/jobs/*; do nomad job run -detach $job; done")
	awaitThat(t, "the call by name", func() error {
		output, err := s.Hub.Run(t.Context(), "nomad", "alloc", "logs", "-job", "customer")
		if err == nil && !strings.Contains(output, "open") {
			return errors.New("it has had no answer")
		}
		return err
	})
	t.Logf("from the first command to the call: %s", time.Since(began))

	jobs := []lab.Job{{ID: "web", Node: s.Nodes[0]}, {ID: "friend", Node: s.Nodes[1]}, {ID: "stranger", Node: s.Nodes[1]}}
	_, err := s.RunJobs(t.Context(), jobs...)
	require.NoError(t, err)
	all, err := s.Allocs(t.Context(), append(jobs, lab.Job{ID: "shop"}, lab.Job{ID: "customer"})...)
	require.NoError(t, err)
	typeIn(t, s.Hub, typeIn(t, first, "netreap server token create author"))
	installFile(t, s.Hub, "/run/tmp/web.json", ruleList(allowRule("web", "friend", portA), allowRule("web", "restored", portA), allowRule("web", "last", portA)))
	typeIn(t, s.Hub, "netreap policy apply --wait /run/tmp/web.json")
	s.web = all[0]
	s.standing = []lab.Expectation{passes(all[1], s.web, portA), blocked(all[2], s.web, portA), passes(all[4], all[3], 8080), blocked(all[2], all[3], 8080)}
	awaitVerdicts(t, s.standing...)
	typeIn(t, first, "netreap server status")
	t.Logf("an operator's own memory: %.1f MiB", ownMiB(t, s.Nodes[0]))
}

func (s *joinedSite) testJoinAgain(t *testing.T) {
	node := s.Nodes[0].Host
	started := shellOn(t, node, "echo '# mine' >>/etc/cilium/agent.env; docker inspect --format={{.State.StartedAt}} cilium-agent")
	assert.Contains(t, typeIn(t, node, "netreap join "+s.servers[1].Addr.String()), "kept      /etc/cilium/agent.env")
	assert.Contains(t, shellOn(t, node, "cat /etc/cilium/agent.env"), "# mine")
	assert.Equal(t, started, shellOn(t, node, "docker inspect --format={{.State.StartedAt}} cilium-agent"))
}

// change applies a policy that differs each time, as an author with no flags.
func (s *joinedSite) change(t *testing.T) error {
	s.changes++
	rule := ruleList(allowRule("web", "nobody", uint16(10000+s.changes)))
	_, err := s.Hub.Run(t.Context(), "sh", "-c", `echo "$0" | /usr/bin/netreap policy apply --wait --name changing -`, rule)
	return err
}

func (s *joinedSite) testReplace(t *testing.T) {
	var status server.Status
	require.NoError(t, json.Unmarshal([]byte(shellOn(t, s.servers[0].Host, "/usr/bin/netreap server status -o json")), &status))
	for i, m := range status.Members {
		if m.State == "leader" {
			s.servers[0], s.servers[i] = s.servers[i], s.servers[0]
		}
	}
	var over atomic.Bool
	done := make(chan struct{})
	go func() {
		defer close(done)
		var longest time.Duration
		for !over.Load() {
			began := time.Now()
			assert.NoError(t, s.change(t))
			longest = max(longest, time.Since(began))
			time.Sleep(200 * time.Millisecond)
		}
		t.Logf("%d runs of apply --wait, the longest in %s", s.changes, longest)
	}()
	defer func() { over.Store(true); <-done }()
	time.Sleep(time.Second)
	dead, alive := s.servers[0], s.servers[1].Host
	require.NoError(t, dead.PowerOff())
	output, err := try(t, alive, "netreap server status")
	assert.Error(t, err)
	assert.Contains(t, output, "problem: "+dead.Name)
	typeIn(t, alive, "netreap server remove "+dead.Name)
	s.servers[0] = s.newServerHost(t, 4)
	typeIn(t, s.servers[0].Host, typeIn(t, alive, "netreap server token create server"))
	typeIn(t, alive, "netreap server status")
	awaitThat(t, "the agent and its file to know the new server", func() error {
		agent, err := s.Nodes[0].AgentClient()
		if err != nil {
			return err
		}
		health, err := agent.Daemon.GetHealthzContext(t.Context(), daemon.NewGetHealthzParams())
		if err != nil {
			return err
		}
		if known := health.Payload.Kvstore.Msg + shellOn(t, s.Nodes[0].Host, "cat /etc/cilium/etcd.yaml"); strings.Count(known, s.servers[0].Addr.String()) < 2 {
			time.Sleep(time.Second)
			return errors.New(known)
		}
		return nil
	})
}

func (s *joinedSite) awaitNewJob(t *testing.T, id string) {
	t.Helper()
	allocs, err := s.RunJob(t.Context(), lab.Job{ID: id, Node: s.Nodes[1]})
	require.NoError(t, err)
	awaitVerdicts(t, passes(allocs[0], s.web, portA), blocked(allocs[0], s.web, portB))
}

// testRestore also probes a job that is newer than the backup.
func (s *joinedSite) testRestore(t *testing.T) {
	backup := s.Dir + "/backup.zip"
	typeIn(t, s.servers[1].Host, "netreap server backup "+backup)
	young, err := s.RunJob(t.Context(), lab.Job{ID: "young", Node: s.Nodes[1]})
	require.NoError(t, err)
	newer := []lab.Expectation{passes(s.web, young[0], portA), blocked(young[0], s.web, portA)}
	awaitVerdicts(t, newer...)
	holdVerdicts(t, newer, func() {
		for _, lost := range s.servers {
			require.NoError(t, lost.PowerOff())
			require.NoError(t, os.RemoveAll(lost.Dir))
		}
		time.Sleep(20 * time.Second)
		for i, lost := range s.servers {
			if s.servers[i] = s.newServerHost(t, lost.Addr.As4()[3]-100); i == 0 {
				typeIn(t, s.servers[0].Host, "netreap server restore "+backup)
			} else {
				typeIn(t, s.servers[i].Host, typeIn(t, s.servers[0].Host, "netreap server token create server"))
			}
		}
		began := time.Now()
		s.awaitNewJob(t, "restored")
		t.Logf("a new job had its traffic %s after the last server was back", time.Since(began))
		awaitThat(t, "a change", func() error { return s.change(t) })
	})
}

func (s *joinedSite) testRights(t *testing.T) {
	client, first := s.Nodes[1], s.servers[0].Host
	typeIn(t, first, "netreap server status")
	typeIn(t, client.Host, "netreap policy list")
	output, err := try(t, client.Host, "netreap policy delete web")
	assert.Error(t, err)
	assert.Contains(t, output, "denied")

	line := typeIn(t, first, "netreap server token create client")
	output, err = try(t, s.newServerHost(t, 5).Host, strings.Replace(line, "netreap join", "netreap server join", 1))
	assert.Error(t, err)
	assert.Contains(t, output, "cannot join a server")

	etcdctl := "unset ETCDCTL_ENDPOINTS; cd /etc/cilium/joined; etcdctl --endpoints https://" + first.Addr.String() + ":2379 --cacert ca.pem --cert client.pem --key client-key.pem "
	for _, removed := range []bool{false, true} {
		if removed {
			typeIn(t, first, "netreap server remove "+client.Name)
		}
		for _, request := range []string{"get --keys-only netreap/policies/v1/web", "put cilium/probe 1"} {
			_, err := try(t, client.Host, etcdctl+request)
			assert.Equal(t, removed, err != nil, request)
		}
	}
	for _, machine := range s.servers {
		log, err := os.ReadFile(machine.Dir + "/netreap-server.log")
		require.NoError(t, err)
		assert.NotRegexp(t, anyToken, string(log))
	}
}
