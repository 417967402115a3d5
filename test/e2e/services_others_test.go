//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/diagnose"
	"github.com/netreap/netreap/pkg/service"
	"github.com/netreap/netreap/test/lab"
	"github.com/netreap/netreap/test/tools"
)

// awaitByName waits until a connection to the service's name ends in that way: nil, or a refusal.
func awaitByName(t *testing.T, from lab.Alloc, name string, want error) {
	t.Helper()
	awaitThat(t, "a call to "+name, func() error {
		address, err := from.LookUp(name)
		if err != nil {
			return err
		}
		if got := from.Probe(netip.AddrPortFrom(address, portA)); !errors.Is(got, want) {
			return errors.Join(errors.New("it does not end as it should"), got)
		}
		return nil
	})
}

// testFollowsItsCheck runs a service whose check passes, fails and passes again.
func (s *site) testFollowsItsCheck(t *testing.T, node *lab.Node, change func(*nomad.TaskGroup)) {
	const name = "web.default.service.nomad"
	caller := s.run(t, lab.Job{ID: "caller", Node: s.Nodes[0]})[0]
	web := s.runSpec(t, lab.Job{ID: "web", Node: node}, func(group *nomad.TaskGroup) { asWeb("web")(group); change(group) })[0]
	address := netip.AddrPortFrom(s.awaitService(t, name, healthy(1)).Address, portA)
	found, err := caller.LookUp(name)
	require.NoError(t, err)
	require.Equal(t, address.Addr(), found)
	require.NoError(t, caller.Probe(address), "an address works by the time that DNS gives it out")

	long := holdEach(t, caller, address, 1)
	require.NoError(t, os.WriteFile(web.File("sick"), nil, 0o644))
	awaitByName(t, caller, name, syscall.ECONNREFUSED)
	require.NoError(t, os.Remove(web.File("sick")))
	awaitByName(t, caller, name, nil)
	assert.Zero(t, s.checkHeld(t, long))

	var firstFailed atomic.Pointer[time.Time]
	call := func() error {
		sent := time.Now()
		err := caller.Probe(address)
		if err != nil && caller.Node.AwaitedServices(sent) &&
			(firstFailed.CompareAndSwap(nil, &sent) || sent.Sub(*firstFailed.Load()).Abs() <= lab.AgentStartGap) {
			t.Logf("a call failed as the agent started: %v", err)
			return nil
		}
		return err
	}
	holdChecks(t, []func() error{call}, func() {
		require.NoError(t, caller.Node.Agent.Restart(t.Context()))
		s.awaitDoctor(t, caller.Node, func(d doctorAnswer) bool { return len(d.Findings) == 0 })
	})
	assert.NoError(t, caller.Probe(address))
}

func TestServicesOnEachAgent(t *testing.T) {
	for _, agent := range []lab.Version{"1.18.17", "1.19.11"} {
		t.Run(string(agent), func(t *testing.T) {
			s := startServices(t, lab.Options{Agent: agent})
			s.testFollowsItsCheck(t, s.Nodes[1], func(*nomad.TaskGroup) {})
		})
	}
	t.Run("unable", func(t *testing.T) {
		s := startServices(t, lab.Options{Agent: "1.17.18", Nodes: 1})
		node, check := s.Nodes[0], diagnose.Check(service.ProblemAgent)
		s.awaitDoctor(t, node, func(d doctorAnswer) bool { return d.finds(check, "1.17.18 takes no services") })
		awaitLogLine(t, node, "upgrade it to 1.18", "--lb-state-file=")

		node.Version = "1.18.17"
		restartAgent(t, node, "--lb-state-file=")
		s.awaitDoctor(t, node, func(d doctorAnswer) bool { return d.finds(check, "no --lb-state-file") })
		assert.NoFileExists(t, node.Path("/var/lib/netreap/dns"))
		restartAgent(t, node)
		s.awaitDoctor(t, node, func(d doctorAnswer) bool { return len(d.Findings) == 0 })
		s.testFollowsItsCheck(t, node, func(*nomad.TaskGroup) {})
	})
}

func TestServicesInConsul(t *testing.T) {
	s := startServices(t, lab.Options{Nodes: 1})
	node := s.Nodes[0]
	consul, err := tools.Find("consul")
	require.NoError(t, err)
	_, err = node.Spawn("consul", consul, "agent", "-dev", "-bind=127.0.0.1", "-hcl=disable_update_check = true")
	require.NoError(t, err)
	t.Run("checks", func(t *testing.T) {
		s.testFollowsItsCheck(t, node, func(group *nomad.TaskGroup) {
			group.Services[0].Provider = "consul"
			// Nomad would add a constraint for Consul 1.8, unless the group has one of its own on that attribute.
			group.Constrain(nomad.NewConstraint("${attr.consul.version}", "!=", "none"))
		})
	})
	t.Run("addresses", s.testServiceAddresses)
}

func (s *site) testServiceAddresses(t *testing.T) {
	ctx, node := t.Context(), s.Nodes[0]
	rerun := func(cidr string) {
		require.NoError(t, s.RunOperator(ctx, append(s.args, "--service-quarantine=3s", "--service-cidr="+cidr)...))
	}
	finds := func(text string) {
		s.awaitDoctor(t, node, func(d doctorAnswer) bool { return d.finds(diagnose.Check(service.ProblemAddress), text) })
	}
	rerun(node.Range.String())
	finds("overlaps " + node.Range.String())

	rerun("10.126.0.0/30")
	caller := s.run(t, lab.Job{ID: "asker"})[0]
	var jobs []lab.Job
	for n := range 3 {
		jobs = append(jobs, lab.Job{ID: fmt.Sprint("s", n), Service: fmt.Sprint("s", n)})
		s.run(t, jobs[n])
		if n < 2 {
			awaitByName(t, caller, jobs[n].ID+".default.service.nomad", nil)
		}
	}
	finds("used up, so s2.default.service.nomad")
	first := s.awaitService(t, "s0", healthy(1)).Address
	require.NoError(t, s.StopJob(ctx, jobs[0]))
	awaitThat(t, "the name to go", func() error {
		if _, err := caller.LookUp("s0.default.service.nomad"); err == nil || !strings.Contains(err.Error(), "NXDOMAIN") {
			return errors.Join(errors.New("it has not"), err)
		}
		return nil
	})
	assert.Equal(t, first, s.awaitService(t, "s2", healthy(1)).Address)
	awaitByName(t, caller, "s2.default.service.nomad", nil)
}
