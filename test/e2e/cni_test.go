//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/cilium/api/v1/models"
	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/workload"
	"github.com/netreap/netreap/test/lab"
)

// TestCNI shows what netreap-cni adds, and that a node still runs jobs while the operator or the kvstore is away.
func TestCNI(t *testing.T) {
	for _, agent := range []lab.Version{lab.Cilium120, lab.Cilium115} {
		t.Run(string(agent), func(t *testing.T) {
			s := startSite(t, lab.Options{Agent: agent, AgentFlags: flagsForFirstPackets(agent)}, inEtcd)
			s.testPlugin(t)
			s.step(t, "fail-instead", s.testFailInstead)
		})
	}
}

// flagsForFirstPackets are the agent's flags for the tests of a workload's first packet. docs/cni.md explains them.
func flagsForFirstPackets(agent lab.Version) []string {
	if agent.Minor() <= 16 {
		return []string{"--enable-hubble", "--policy-trigger-interval=10ms"}
	}
	return []string{"--enable-hubble"}
}

func (s *site) testPlugin(t *testing.T) {
	s.step(t, "first-connection", s.testFirstConnection)
	s.step(t, "mapped-port", s.testMappedPort)
	s.step(t, "forged-arguments", s.testForgedArguments)
	s.step(t, "store-away", s.testBirthWithoutStore)
	if s.Options().Agent.ReadsDirectory() {
		s.step(t, "operator-away", s.testOperatorAway)
		s.step(t, "client-restart", s.testClientRestartAlone)
	}
}

// runSpec is run, with each group changed first.
func (s *site) runSpec(t *testing.T, job lab.Job, change func(*nomad.TaskGroup)) []lab.Alloc {
	t.Helper()
	spec := s.Spec(job)
	for _, group := range spec.TaskGroups {
		change(group)
	}
	require.NoError(t, s.Submit(t.Context(), spec))
	t.Cleanup(func() { require.NoError(t, s.StopJob(context.Background(), job)) })
	allocs, err := s.Allocs(t.Context(), job)
	require.NoError(t, err)
	return allocs
}

// connectFirst makes a connection, which it keeps open, the first thing that a group's task does.
func connectFirst(to netip.AddrPort) func(*nomad.TaskGroup) {
	return func(group *nomad.TaskGroup) { group.Tasks[0].Env = map[string]string{"CONNECT_FIRST": to.String()} }
}

// firstPacketPassed reads the fate of connectFirst's first SYN from the kernel's counters.
func firstPacketPassed(t *testing.T, alloc lab.Alloc) (passed bool) {
	t.Helper()
	awaitThat(t, "the first connection of "+alloc.String(), func() error {
		return alloc.Netns().Do(func() error {
			text, err := os.ReadFile("/proc/thread-self/net/snmp")
			if err != nil {
				return err
			}
			rows := strings.Split(string(text), "\nTcp:")
			count := func(name string) string { return strings.Fields(rows[2])[slices.Index(strings.Fields(rows[1]), name)] }
			if passed = count("RetransSegs") == "0"; passed && count("CurrEstab") == "0" {
				return errors.New("it is neither made nor tried again")
			}
			return nil
		})
	})
	return passed
}

func endpointStatus(t *testing.T, alloc lab.Alloc) *models.EndpointStatus {
	t.Helper()
	agent, err := alloc.Node.AgentClient()
	require.NoError(t, err)
	endpoint, err := agent.EndpointGet("cni-attachment-id:" + alloc.ID + ":eth0")
	require.NoError(t, err)
	return endpoint.Status
}

// requireBornLabelled checks that the allocation's endpoint had its labels when it was created.
// It relies on the agent's log, which quotes each request to create an endpoint.
func requireBornLabelled(t *testing.T, alloc lab.Alloc) {
	t.Helper()
	for line := range strings.Lines(alloc.Node.Agent.Log()) {
		if strings.Contains(line, "Create endpoint request") && strings.Contains(line, alloc.ID) {
			require.Contains(t, line, "netreap:nomad.job_id="+alloc.Job)
			require.Contains(t, line, fmt.Sprintf("default/%s.%s[", alloc.Job, alloc.Group))
			return
		}
	}
	require.Fail(t, "the agent logged no creation", alloc.String())
}

func (s *site) testFirstConnection(t *testing.T) {
	s.put(t, "first", ruleList(
		`{"endpointSelector": {"matchLabels": {"nomad:fenced": "yes"}}, "ingress": [{}], "egress": [{}]}`,
		fmt.Sprintf(`{"endpointSelector": %s, "egress": [{"toEndpoints": [%s]}]}`, jobSelector("invited"), jobSelector("web")),
		allowRule("web", "invited", portA), allowRule("web", "fenced-in", portA)))
	s.sync(t)
	both := []lab.Group{{Name: "near", Node: s.Nodes[0]}, {Name: "far", Node: s.Nodes[1]}}
	fenced := map[string]string{"fenced": "yes"}
	// Only its own egress rules stop fenced-in, and only web's ingress rules stop uninvited.
	for _, job := range []lab.Job{{ID: "invited", Meta: fenced}, {ID: "fenced-in", Meta: fenced}, {ID: "uninvited"}} {
		job.Groups = both
		for _, alloc := range s.runSpec(t, job, connectFirst(s.web.Port(portA))) {
			requireBornLabelled(t, alloc)
			require.Equal(t, job.ID == "invited", firstPacketPassed(t, alloc), "whether the first packet of %s passed", alloc)
		}
	}
	if s.Options().Agent == lab.Cilium115 {
		return
	}
	for from, verdict := range map[string]string{"invited.near[0]": "FORWARDED", "uninvited.near[0]": "DROPPED"} {
		flows, err := s.web.Node.Run(t.Context(), "hubble", "observe", "--server=unix:///var/run/cilium/hubble.sock",
			"--from-pod=default/"+from, "--type=policy-verdict", "--verdict="+verdict, "--first=1")
		require.NoError(t, err)
		require.Contains(t, flows, "default/"+from)
		require.Contains(t, flows, "default/web.main[0]")
		t.Log(flows)
	}
}

func (s *site) testMappedPort(t *testing.T) {
	const outside = 28080
	alloc := s.runSpec(t, lab.Job{ID: "mapped", Node: s.Nodes[1]}, func(group *nomad.TaskGroup) {
		group.Networks[0].ReservedPorts = []nomad.Port{{Label: "http", Value: outside, To: int(portA)}}
	})[0]
	requireBornLabelled(t, alloc)
	require.NoError(t, s.Hub.Probe(alloc.Node.Port(outside)))
	require.NoError(t, alloc.Probe(netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), portA)), "a group's tasks meet on loopback")
}

func (s *site) testForgedArguments(t *testing.T) {
	s.put(t, "forged", ruleList(allowRule("web", "friend", portA)))
	s.sync(t)
	alloc := s.runSpec(t, lab.Job{ID: "forger", Node: s.Nodes[0]}, func(group *nomad.TaskGroup) {
		group.Networks[0].CNI = &nomad.CNIConfig{Args: map[string]string{
			"K8S_POD_NAME": "friend.main[0]", "K8S_POD_NAMESPACE": "kube-system",
			"NOMAD_JOB_ID": "friend", "NOMAD_ALLOC_ID": s.friend.ID, "CNI_CONTAINERID": s.friend.ID,
		}}
	})[0]
	requireBornLabelled(t, alloc)
	awaitIdentity(t, alloc, "default")
	requireVerdicts(t, blocked(alloc, s.web, portA), passes(s.friend, s.web, portA))
}

// testBirthWithoutStore shows that a job starts while the kvstore is away, as it does
// with cilium-cni alone, although its new identity must wait for the kvstore.
func (s *site) testBirthWithoutStore(t *testing.T) {
	require.NoError(t, s.EtcdServer.Pause())
	var alloc lab.Alloc
	func() {
		defer func() { require.NoError(t, s.EtcdServer.Resume()) }()
		alloc = s.run(t, lab.Job{ID: "storeless", Node: s.Nodes[0]})[0]
		requireVerdicts(t, blocked(alloc, s.friend, portA))
	}()
	awaitIdentity(t, alloc, "default")
	awaitVerdicts(t, passes(alloc, s.friend, portA))
}

func (s *site) testOperatorAway(t *testing.T) {
	ctx, node := t.Context(), s.Nodes[0]
	require.NoError(t, s.StopOperator(ctx))
	defer func() { require.NoError(t, s.RunOperator(ctx, s.args...)) }()
	jobs := make([]lab.Job, 30)
	for i := range jobs {
		jobs[i] = lab.Job{ID: fmt.Sprint("queued-", i), Node: node}
		require.NoError(t, s.Submit(ctx, s.Spec(jobs[i])))
	}
	var allocs []lab.Alloc
	var shut, open []lab.Expectation
	for _, job := range jobs {
		running, err := s.Allocs(ctx, job)
		require.NoError(t, err)
		require.Equal(t, models.Labels{workload.LabelInit}, endpointStatus(t, running[0]).Identity.Labels)
		allocs = append(allocs, running[0])
		shut, open = append(shut, blocked(running[0], s.web, portA)), append(open, passes(running[0], s.web, portA))
	}
	requireVerdicts(t, shut...)

	require.NoError(t, s.RunOperator(ctx, s.args...))
	awaitVerdicts(t, open...)
	for _, alloc := range allocs {
		require.Contains(t, endpointStatus(t, alloc).Identity.Labels, "netreap:nomad.job_id="+alloc.Job)
	}

	// Tear-down needs no operator.
	require.NoError(t, s.StopOperator(ctx))
	for _, job := range jobs {
		require.NoError(t, s.StopJob(ctx, job))
	}
	awaitThat(t, "the end of the endpoints", func() error {
		listed, err := node.Dbg(ctx, "endpoint", "list")
		if err == nil && strings.Contains(listed, "queued-") {
			return errors.New("some are left")
		}
		return err
	})
}

func (s *site) testClientRestartAlone(t *testing.T) {
	ctx, node, before := t.Context(), s.web.Node, s.web
	s.put(t, "restart", ruleList(allowRule("web", "friend", portA)))
	awaitVerdicts(t, s.onlyFriend(portA)...)
	mapped := s.runSpec(t, lab.Job{ID: "flushed", Node: node}, func(group *nomad.TaskGroup) {
		group.Networks[0].DynamicPorts = []nomad.Port{{Label: "http", To: int(portA)}}
	})[0]
	awaitVerdicts(t, passes(s.stranger, mapped, portA))
	// A firewall's reload does this.
	shellOn(t, node.Host, "iptables -w -t nat -F CNI-HOSTPORT-DNAT")
	require.NoError(t, s.StopOperator(ctx))
	require.NoError(t, node.Agent.Kill())
	holdVerdicts(t, append(s.onlyFriend(portA), passes(s.stranger, mapped, portA)), func() {
		require.NoError(t, node.NomadClient.Restart(ctx))
		// A task takes a signal only once its restored allocation has passed the network hook.
		awaitThat(t, "the restored task", func() error {
			signal := func(id string) error {
				return s.Nomad.Allocations().Signal(&nomad.Allocation{ID: id}, nil, "server", "SIGCONT")
			}
			return errors.Join(signal(before.ID), signal(mapped.ID))
		})
	})
	require.NoError(t, node.Agent.Start(ctx))
	require.NoError(t, s.RunOperator(ctx, s.args...))
	s.findCast(t)
	require.Equal(t, before, s.web)
	awaitVerdicts(t, s.onlyFriend(portA)...)
}

func (s *site) testFailInstead(t *testing.T) {
	ctx, node := t.Context(), s.Nodes[0]
	strict := strings.NewReplacer(`"init"`, `"fail"`, `"10s"`, `"1s"`).Replace(s.Options().CNIConfig)
	require.NoError(t, os.WriteFile(filepath.Join(node.Dir, "cni", "config", "cilium.conflist"), []byte(strict), 0o600))
	require.NoError(t, s.StopOperator(ctx))
	require.NoError(t, node.NomadClient.Restart(ctx))
	job := lab.Job{ID: "strict", Node: node}
	require.NoError(t, s.Submit(ctx, s.Spec(job)))
	awaitThat(t, "the reason in nomad alloc status", func() error {
		stubs, _, err := s.Nomad.Jobs().Allocations(job.ID, false, nil)
		if err != nil || len(stubs) == 0 {
			return errors.Join(err, errors.New("there is no allocation"))
		}
		status, err := s.Hub.Run(ctx, "nomad", "alloc", "status", stubs[0].ID)
		if !strings.Contains(status, "the netreap operator at /var/run/netreap/cni.sock gave no labels") {
			return errors.Join(err, errors.New(status))
		}
		t.Log(status[strings.Index(status, "Recent Events"):])
		return nil
	})
	require.NoError(t, s.RunOperator(ctx, s.args...))
	allocs, err := s.Allocs(ctx, job)
	require.NoError(t, err)
	requireBornLabelled(t, allocs[0])
}
