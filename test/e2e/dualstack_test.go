//go:build e2e

package e2e

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/test/lab"
)

// TestOldestAgentOnAHost runs the steps of TestDockerHost that need no Docker, on an agent that lacks enableDefaultDeny.
func TestOldestAgentOnAHost(t *testing.T) {
	s := startSite(t, lab.Options{Agent: lab.Cilium115, DualStack: true}, inEtcd)
	s.step(t, "dual-stack", s.testDualStack)
	s.step(t, "checks", s.testChecks)
	s.step(t, "ways", s.testWaysAgreeWithPackets)
}

func (s *site) testDualStack(t *testing.T) {
	over6 := func(from lab.Party, to netip.Addr, port uint16, pass bool) lab.Expectation {
		return lab.Expectation{Name: fmt.Sprintf("%s to %s, port %d", from, to, port), From: from, To: netip.AddrPortFrom(to, port), Pass: pass}
	}
	require.False(t, s.Nodes[0].Range6.Overlaps(s.Nodes[1].Range6))
	for _, alloc := range []lab.Alloc{s.web, s.friend} {
		require.True(t, alloc.Node.Range6.Contains(alloc.Addr6), "%s has %s", alloc, alloc.Addr6)
	}
	awaitIdentity(t, s.friend, "default", "nomad:tier=gold")
	web := s.web.Addr6
	awaitVerdicts(t, over6(s.stranger, web, portA, true), over6(s.Hub, web, portA, true), over6(s.friend, s.Hub.Addr6, portA, true))

	s.put(t, "six", ruleList(allowRule("web", "friend", portA),
		fmt.Sprintf(`{"endpointSelector": %s, "ingress": [{"fromCIDR": ["%s/128"], %s}]}`, jobSelector("web"), lab.HubIP6, toPort(portB)),
		fmt.Sprintf(`{"endpointSelector": %s, "egress": [{"toEntities": ["world-ipv4"]}, {"toEndpoints": [%s]}]}`, jobSelector("friend"), jobSelector("web"))))
	s.awaitEnforced(t)
	awaitVerdicts(t, append(s.onlyFriend(portA), over6(s.friend, web, portA, true), over6(s.friend, web, portB, false), over6(s.stranger, web, portA, false))...)
	for _, c := range []struct {
		from, to string
		lab.Expectation
	}{
		{lab.HubIP6, "default/web", over6(s.Hub, web, portB, true)},
		{lab.HubIP6, "default/web", over6(s.Hub, web, portA, false)},
		{lab.HubIP, "default/web", blocked(s.Hub, s.web, portB)},
		{"default/friend", lab.HubIP6, over6(s.friend, s.Hub.Addr6, portA, false)},
		{"default/friend", lab.HubIP, passes(s.friend, s.Hub, portA)},
	} {
		requireVerdicts(t, c.Expectation)
		answer, _, err := answerOf[explained](s.Nodes[0].Netreap(t.Context(), "explain", "-o", "json", "--from", c.from, "--to", c.to, "--port", fmt.Sprint(c.To.Port())))
		require.NoError(t, err)
		assert.Equal(t, c.Pass, answer.Allowed, c.Name)
	}
}
