//go:build e2e

package e2e

import (
	"errors"
	"net/netip"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/netreap/netreap/pkg/diagnose"
	"github.com/netreap/netreap/pkg/service"
	"github.com/netreap/netreap/test/lab"
)

func (s *site) testServicesOutliveTheOperator(t *testing.T) {
	const name = "web.away.service.nomad"
	ctx, node := t.Context(), s.Nodes[0]
	s.runSpec(t, lab.Job{ID: "web", Namespace: "away", Groups: []lab.Group{{Name: "near", Node: node}, {Name: "far", Node: s.Nodes[1]}}}, asWeb("web"))
	unused := s.runSpec(t, lab.Job{ID: "unused", Namespace: "away", Node: s.Nodes[1]}, asWeb("unused"))[0]
	web := s.awaitService(t, name, healthy(2))
	s.awaitService(t, "unused.away.service.nomad", healthy(1))
	caller := s.startCaller(t, lab.Job{ID: "caller", Namespace: "away", Node: node}, "web:8080")
	shell := s.runShell(t, lab.Job{ID: "shell", Namespace: "away", Node: node})
	address := netip.AddrPortFrom(web.Address, portA)
	settled := func() {
		s.awaitDoctor(t, node, func(d doctorAnswer) bool { return d.By == "operator" && len(d.Findings) == 0 })
	}

	calls := callsDuring(t, caller, func() { require.NoError(t, node.Agent.Restart(ctx)); settled() })
	failed := failedOf(calls)
	t.Logf("the agent restarts: %d calls, %d failed", len(calls), len(failed))
	for _, call := range failed {
		assert.True(t, node.AwaitedServices(call.Began), "%+v", call)
		assert.WithinDuration(t, failed[0].Began, call.Began, lab.AgentStartGap, "%+v", call)
	}
	// An agent that clears its services breaks the connections that are open just then, so the long ones begin after it.
	long := holdEach(t, caller, address, 2)

	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		holdCalls(t, caller, "the operator is "+signal.String(), func() {
			pid := operatorPidOn(t, node)
			require.NoError(t, syscall.Kill(pid, signal))
			awaitThat(t, "its end", func() error {
				if syscall.Kill(pid, 0) == nil {
					return errors.New("it still runs")
				}
				return nil
			})
			assert.Equal(t, web.Address.String(), muslFinds(t, shell, "web"))
			assert.Equal(t, outsideAddr.String(), muslFinds(t, shell, outsideName))
			// The node cannot load a service now, so the name must lead to the instance itself.
			who, err := wget(ctx, shell, "http://unused:8080/who")
			assert.NoError(t, err)
			assert.Equal(t, unused.ID, who)
			settled()
		})
	}
	assert.NotContains(t, node.OperatorLog(), "Stop hook failed")
	holdCalls(t, caller, "Nomad and etcd are away", func() {
		require.NoError(t, s.EtcdServer.Stop())
		require.NoError(t, s.NomadServer.Stop())
		time.Sleep(10 * time.Second)
		require.NoError(t, s.NomadServer.Start(ctx))
		require.NoError(t, s.EtcdServer.Start(ctx))
		settled()
	})
	assert.Equal(t, web.Address, s.awaitService(t, name, healthy(2)).Address)
	holdCalls(t, caller, "the services' keys are deleted", func() {
		_, err := s.Etcd.Delete(ctx, service.Keys("default").All(), clientv3.WithPrefix())
		require.NoError(t, err)
		assert.Equal(t, web.Address, s.awaitService(t, name, healthy(2)).Address)
		settled()
	})

	t.Log("every operator is stopped")
	holdChecks(t, []func() error{func() error { return caller.Probe(address) }}, func() {
		require.NoError(t, s.StopOperator(ctx))
		assert.Equal(t, outsideAddr.String(), muslFinds(t, shell, outsideName))
		start := time.Now()
		_, err := wget(ctx, shell, "http://"+outsideName+":8080/")
		assert.NoError(t, err)
		t.Log("an outside request took", time.Since(start).Round(time.Millisecond))
		time.Sleep(8 * time.Second)
		s.awaitService(t, name, healthy(2))
		require.NoError(t, s.RunOperator(ctx, s.args...))
		settled()
	})
	awaitCalls(t, caller, func(c lab.Call) bool { return c.Who != "" })
	assert.Zero(t, s.checkHeld(t, long))
}

// testNodeDown also has the leader follow an allocation that stops on a node with no operator.
func (s *site) testNodeDown(t *testing.T) {
	const name = "web.down.service.nomad"
	ctx, near, far := t.Context(), s.Nodes[0], s.Nodes[1]
	stays := s.runSpec(t, lab.Job{ID: "stays", Namespace: "down", Node: near}, asWeb("web"))[0]
	s.runSpec(t, lab.Job{ID: "stops", Namespace: "down", Node: far}, asWeb("web"))
	s.runSpec(t, lab.Job{ID: "lost", Namespace: "down", Node: far}, asWeb("web"))
	s.awaitService(t, name, healthy(3))
	caller := s.startCaller(t, lab.Job{ID: "caller", Namespace: "down", Node: near}, "web:8080")

	holdCalls(t, caller, "an instance stops beside a frozen operator", func() {
		require.NoError(t, syscall.Kill(operatorPidOn(t, far), syscall.SIGSTOP))
		s.awaitDoctor(t, near, func(d doctorAnswer) bool {
			return d.finds(diagnose.Check(service.ProblemNode), far.Name) && !d.finds(diagnose.NoLeader, "")
		})
		s.awaitService(t, name, healthy(3))
		require.NoError(t, s.StopJob(ctx, lab.Job{ID: "stops", Namespace: "down"}))
		s.awaitService(t, name, healthy(2))
	})

	require.NoError(t, far.PowerOff())
	s.awaitService(t, name, healthy(1))
	awaitCalls(t, caller, func(c lab.Call) bool { return c.Who == stays.ID })
	id, err := far.NomadID()
	require.NoError(t, err)
	node, _, err := s.Nomad.Nodes().Info(id, nil)
	require.NoError(t, err)
	assert.Equal(t, nomad.NodeStatusDown, node.Status)

	require.NoError(t, far.PowerOn(ctx))
	require.NoError(t, far.Start(ctx))
	s.awaitService(t, name, healthy(2))
	awaitCalls(t, caller, func(c lab.Call) bool { return c.Who != "" })
	assert.Len(t, answerers(callsDuring(t, caller, func() {})), 2)
}
