//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/test/lab"
)

// TestFlowsOnEachAgent records the kinds of connection that TestFlows lacks: mapped ports between jobs, pings and IPv6.
func TestFlowsOnEachAgent(t *testing.T) {
	for name, opts := range map[string]lab.Options{
		"1.15-consul":    {Agent: lab.Cilium115, KVStore: lab.Consul, AgentFlags: []string{"--enable-hubble", "--monitor-aggregation=medium"}},
		"1.20-unreduced": {DualStack: true, AgentFlags: []string{"--enable-hubble"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := &site{Lab: lab.Start(t, opts)}
			require.NoError(t, s.RunOperator(t.Context(), "--flows"))
			s.testFlowsByEachWay(t)
		})
	}
}

func (s *site) testFlowsByEachWay(t *testing.T) {
	web := s.runSpec(t, lab.Job{ID: "web", Node: s.Nodes[0]}, func(group *nomad.TaskGroup) {
		group.Networks[0].ReservedPorts = []nomad.Port{{Label: "http", Value: publicPort, To: int(portA)}}
	})[0]
	near, far := s.run(t, lab.Job{ID: "near", Node: s.Nodes[0]})[0], s.run(t, lab.Job{ID: "far", Node: s.Nodes[1]})[0]
	awaitVerdicts(t, passes(near, s.Hub, 8083), passes(far, s.Hub, 8083), passes(web, s.Hub, 8083))
	s.awaitFlows(t)
	used := []lab.Expectation{
		passes(near, s.Nodes[0], publicPort), passes(far, s.Nodes[0], publicPort), passes(near, web, 8081), passes(web, far, 8081),
		passes(near, s.Hub, 8083), passes(far, s.Hub, 8083), passes(web, s.Hub, 8083),
	}
	want := []string{
		"near to host, 8443/tcp", "near to web, 8080/tcp", "far to remote-node, 8443/tcp", "remote-node to web, 8080/tcp", "near to web, 8081/tcp", "web to far, 8081/tcp",
		"far to near, ping/icmp", "near to 192.168.77.1, 8083/tcp", "far to 192.168.77.1, 8083/tcp", "web to 192.168.77.1, 8083/tcp",
	}
	if far.Addr6.IsValid() {
		// Nothing listens on IPv6, so the test does.
		listenIn(t, far.Netns(), netip.AddrPortFrom(far.Addr6, 9000))
		used, want = append(used, lab.Expectation{Name: "IPv6", From: near, To: netip.AddrPortFrom(far.Addr6, 9000), Pass: true}), append(want, "near to far, 9000/tcp")
	}
	for i, line := range want {
		want[i] = strings.NewReplacer("near", "default/near/main", "far", "default/far/main", "web", "default/web/main").Replace(line) + ": passed"
	}
	// Hubble holds its newest event back until the next.
	for range 2 {
		require.NoError(t, ping(far, near.Addr))
		requireVerdicts(t, used...)
	}
	got := s.awaitFlows(t, want...)
	s.netreap(t, "flows")
	assert.ElementsMatch(t, want, slices.DeleteFunc(got.lines(), func(line string) bool { return strings.Contains(line, "reserved:init") }))

	_, status := s.netreap(t, "policy draft "+draftDir)
	require.Zero(t, status)
	if s.Options().Agent == lab.Cilium115 {
		// That agent enforces a rule before it knows the addresses in it. The manual's remedy is to name them in another policy first.
		installFile(t, s.Nodes[0].Host, "/run/tmp/known.yaml", fmt.Sprintf(`{endpointSelector: %s, egress: [{toCIDR: [%s/32]}]}`, jobSelector("none"), lab.HubIP))
		_, status = s.netreap(t, "policy apply --wait /run/tmp/known.yaml")
		require.Zero(t, status)
		time.Sleep(3 * time.Second)
	}
	holdVerdicts(t, used, func() { _, status = s.netreap(t, "policy apply --safe --watch 1s "+draftDir) })
	require.Zero(t, status)
	assert.NoError(t, ping(far, near.Addr))
	assert.Error(t, ping(near, far.Addr))
	requireVerdicts(t, blocked(near, web, portA), blocked(far, web, portA), blocked(far, near, portA), blocked(s.Hub, s.Nodes[0], publicPort))

	installFile(t, s.Nodes[0].Host, "/run/tmp/deny.yaml", fmt.Sprintf(`{endpointSelector: %s, ingressDeny: [{fromEntities: [remote-node]}]}`, jobSelector("web")))
	var output string
	// This check never fails. It only makes the connections that the deny drops, so that --watch sees them.
	holdChecks(t, []func() error{func() error { _ = used[1].Check(); return nil }}, func() { output, status = s.netreap(t, "policy apply --watch 30s /run/tmp/deny.yaml") })
	assert.Equal(t, 1, status)
	assert.Contains(t, output, `denied by policy "deny"`)
	assert.Contains(t, output, "the change was undone")
	requireVerdicts(t, used...)
}

func listenIn(t *testing.T, ns lab.Netns, at netip.AddrPort) {
	t.Helper()
	require.NoError(t, ns.Do(func() error {
		listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(at))
		if err == nil {
			t.Cleanup(func() { _ = listener.Close() })
		}
		return err
	}))
}

func ping(from lab.Alloc, to netip.Addr) error {
	return from.Netns().Do(func() error {
		conn, err := net.Dial("ip4:icmp", to.String())
		if err != nil {
			return err
		}
		// An echo request with the ID 1, and its checksum.
		_, errWrite := conn.Write([]byte{8, 0, 0xf7, 0xfe, 0, 1, 0, 0})
		errDeadline := conn.SetReadDeadline(time.Now().Add(time.Second))
		_, errRead := conn.Read(make([]byte, 128))
		return errors.Join(errWrite, errDeadline, errRead, conn.Close())
	})
}
