//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/diagnose"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/test/lab"
)

// TestDockerHost runs what is shipped as a site would: the unit under systemd, and every task under Docker.
func TestDockerHost(t *testing.T) {
	s := startSite(t, lab.Options{Docker: true, NomadACL: true, DualStack: true}, inEtcd, "--services")
	s.step(t, "unit", s.testShippedUnit)
	s.step(t, "examples", s.testExampleJobs)
	s.step(t, "dual-stack", s.testDualStack)
	s.step(t, "checks", s.testChecks)
	s.step(t, "ways", s.testWaysAgreeWithPackets)
	s.step(t, "site-down", s.testEditThatTakesASiteDown)
	s.step(t, "restarts", s.testDockerRestarts)
	s.step(t, "operator-failed", s.testFailedOperatorIsReplaced)
	s.step(t, "released-conflist", s.testRebootWithoutCheck)
}

func (s *site) testShippedUnit(t *testing.T) {
	node := s.web.Node
	s.awaitDoctor(t, node, func(d doctorAnswer) bool { return len(d.Findings)+len(d.Skipped) == 0 })

	// This is what udev runs for each new device, with a distribution's defaults.
	installFile(t, node.Host, "/usr/lib/sysctl.d/50-default.conf", "net.ipv4.conf.*.rp_filter = 2\n")
	filters := shellOn(t, node.Host, `/lib/systemd/systemd-sysctl --prefix=/net/ipv4/conf; cd /proc/sys/net/ipv4/conf
cat eth0/rp_filter; cat {all,lxc*,cilium_*}/rp_filter | sort -u`)
	assert.Equal(t, "2\n0\n", filters)

	assert.NotEmpty(t, shellOn(t, node.Host, "hubble observe --server=unix:///var/run/cilium/hubble.sock --last=1"))
	assert.Contains(t, shellOn(t, node.Host, "docker exec cilium-agent cat /proc/mounts"), "/run/cilium/netns/"+filepath.Base(string(s.web.Netns()))+" nsfs",
		"the agent sees a network namespace that was made after its start")
}

func (s *site) testExampleJobs(t *testing.T) {
	for _, name := range []string{"shop", "customer", "dns"} {
		s.put(t, name, shippedFile(t, "nomad/examples/policies/"+name+".yaml"))
	}
	for _, name := range []string{"shop", "customer"} {
		shellOn(t, s.Hub, "nomad job run -detach "+checkoutPath(t, "nomad/examples/jobs/"+name+".nomad.hcl"))
		defer func() { require.NoError(t, s.StopJob(t.Context(), lab.Job{ID: name})) }()
	}
	allocs, err := s.Allocs(t.Context(), lab.Job{ID: "shop"}, lab.Job{ID: "customer"})
	require.NoError(t, err)
	awaitThat(t, "the customer's log", func() error {
		log, err := s.Hub.Run(t.Context(), "nomad", "alloc", "logs", allocs[1].ID)
		return errors.Join(err, findLine(log, []string{"open"}))
	})
	awaitVerdicts(t, blocked(s.stranger, allocs[0], portA), blocked(allocs[1], s.web, portA))
}

// restartCast is a service job with two groups, a mapped port and a policy, and a system job.
type restartCast struct {
	*site
	node *lab.Node
	jobs []lab.Job
}

const restartPort = 28090

func (s *site) startRestartCast(t *testing.T) restartCast {
	t.Helper()
	c := restartCast{s, s.web.Node, nil}
	c.jobs = []lab.Job{{ID: "pair", Node: c.node, Groups: []lab.Group{{Name: "a"}, {Name: "b"}}}, {ID: "everywhere", Node: c.node}}
	s.put(t, "restart", ruleList(allowRule("web", "friend", portA), allowRule("pair", "friend", portA), allowRule("everywhere", "friend", portA),
		fmt.Sprintf(`{"endpointSelector": %s, "ingress": [{"fromEntities": ["world"], %s}]}`, jobSelector("pair"), toPort(portB))))
	s.runSpec(t, c.jobs[0], func(group *nomad.TaskGroup) {
		if *group.Name == "a" {
			// With Nomad's own delay, the task comes back after Docker has. With the lab's, it may come too early and fail.
			group.RestartPolicy = nil
			group.Networks[0].ReservedPorts = []nomad.Port{{Label: "http", Value: restartPort, To: int(portB)}}
		}
	})
	system := s.Spec(c.jobs[1])
	system.Type, system.TaskGroups[0].ReschedulePolicy = new(nomad.JobTypeSystem), nil
	require.NoError(t, s.Submit(t.Context(), system))
	t.Cleanup(func() { require.NoError(t, s.StopJob(contextAfter(t), c.jobs[1])) })
	return c
}

// awaitWhole waits until every workload has a network, its labels and its verdicts, and the node holds no other address.
func (c restartCast) awaitWhole(t *testing.T) (ids []string) {
	t.Helper()
	c.findCast(t)
	allocs, err := c.Allocs(t.Context(), c.jobs...)
	require.NoError(t, err)
	want := []lab.Expectation{{Name: "the mapped port", From: c.Hub, To: c.node.Port(restartPort), Pass: true}}
	allocs = append(allocs, c.web)
	for _, alloc := range allocs {
		awaitIdentity(t, alloc, "default")
		want = append(want, passes(c.friend, alloc, portA), blocked(c.stranger, alloc, portA), passes(alloc, c.stranger, portA))
		ids = append(ids, alloc.ID)
	}
	awaitVerdicts(t, want...)
	c.sync(t)
	c.awaitEnforced(t)

	used := []string{c.canaries[1].Addr.String()}
	for _, alloc := range allocs {
		used = append(used, alloc.Addr.String())
	}
	slices.Sort(used)
	agent, err := c.node.AgentClient()
	require.NoError(t, err)
	awaitThat(t, "the node's addresses", func() error {
		health, err := agent.Daemon.GetHealthzContext(t.Context(), nil)
		if err != nil {
			return err
		}
		var held []string
		for address, owner := range health.Payload.Ipam.Allocations {
			if netip.MustParseAddr(address).Is4() && owner != "router" {
				held = append(held, address)
			}
		}
		if slices.Sort(held); !slices.Equal(held, used) {
			return fmt.Errorf("the agent holds %v, and the workloads have %v", held, used)
		}
		return nil
	})
	mappings := shellOn(t, c.node.Host, fmt.Sprintf("iptables -w -t nat -S | grep -- '-p tcp.*--dport %d -j DNAT'", restartPort))
	assert.Equal(t, 1, strings.Count(mappings, "\n"), mappings)
	return ids
}

// reboot restarts the node, and waits for its operator as a sign that the tasks are back.
// Nomad's own status cannot tell, since it calls them running all along.
func (c restartCast) reboot(t *testing.T) {
	t.Helper()
	require.NoError(t, c.node.Reboot(t.Context()))
	operatorPidOn(t, c.node)
}

func (s *site) testDockerRestarts(t *testing.T) {
	c := s.startRestartCast(t)
	before := c.awaitWhole(t)

	began := time.Now()
	c.reboot(t)
	after := c.awaitWhole(t)
	t.Logf("whole %s after the loss of power", time.Since(began).Round(time.Second))
	if s.Options().Nomad != "1.7" {
		assert.Equal(t, before, after, "CHECK gives each allocation its network back, so none is replaced")
	}

	began = time.Now()
	require.NoError(t, c.node.RestartDocker(t.Context()))
	c.awaitNamed(t, after[0])
	t.Logf("named %s after Docker's restart", time.Since(began).Round(time.Second))
	c.awaitWhole(t)
	t.Logf("whole %s after Docker's restart", time.Since(began).Round(time.Second))
}

// awaitNamed waits until doctor names an allocation as having no network.
func (c restartCast) awaitNamed(t *testing.T, id string) {
	t.Helper()
	c.awaitDoctor(t, c.node, func(d doctorAnswer) bool { return d.finds(diagnose.Check(report.FaultNoNetwork), id[:8]) })
}

func (s *site) testRebootWithoutCheck(t *testing.T) {
	c := s.startRestartCast(t)
	c.awaitWhole(t)
	released := `{"cniVersion": "1.0.0", "name": "cilium", "disableCheck": true, "plugins": [{"type": "netreap-cni", "identity-wait": "10s", "without-identity": "init"},
		{"type": "portmap", "capabilities": {"portMappings": true}}, {"type": "loopback"}]}`
	installFile(t, c.node.Host, "/opt/cni/config/cilium.conflist", released)
	require.NoError(t, os.Remove(c.node.Path("/opt/cni/bin/bridge")))
	require.NoError(t, c.node.NomadClient.Restart(t.Context()))
	s.awaitDoctor(t, c.node, func(d doctorAnswer) bool {
		return d.finds(diagnose.CNICheckOff, "disableCheck") && d.finds(diagnose.CNICheckOff, "bridge")
	})
	before := c.awaitWhole(t)

	began := time.Now()
	c.reboot(t)
	c.awaitNamed(t, before[0])
	c.awaitWhole(t)
	t.Logf("whole %s after the loss of power", time.Since(began).Round(time.Second))
}

// testFailedOperatorIsReplaced fails an operator for good, as a restart of Docker can, by taking its image away for a moment.
func (s *site) testFailedOperatorIsReplaced(t *testing.T) {
	node := s.Nodes[0]
	if awaitLeaderOtherThan(t, s.Lab, nil) == node {
		node = s.Nodes[1]
	}
	// An image whose program is missing fails its task with no further try.
	shellOn(t, node.Host, `docker tag netreap:lab netreap:kept
tar -c -T /dev/null | docker import --change 'ENTRYPOINT ["/missing"]' - netreap:lab`)
	require.NoError(t, syscall.Kill(operatorPidOn(t, node), syscall.SIGKILL))
	awaitThat(t, "the operator's failure", func() error {
		stubs, _, err := s.Nomad.Jobs().Allocations(lab.OperatorJob, false, nil)
		if !slices.ContainsFunc(stubs, func(a *nomad.AllocationListStub) bool {
			return a.NodeName == node.Name && a.ClientStatus == nomad.AllocClientStatusFailed && a.NextAllocation == ""
		}) {
			return errors.Join(err, errors.New("it has not failed"))
		}
		return nil
	})
	shellOn(t, node.Host, "docker tag netreap:kept netreap:lab")
	operatorPidOn(t, node)
	s.sync(t)
}
