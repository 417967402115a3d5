package policy_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/workload"
)

func TestVoid(t *testing.T) {
	filtering := func(operators, agents []string) policy.Switches {
		own, err := workload.NewFilter(operators, "")
		require.NoError(t, err)
		theirs, err := workload.NewFilter(agents, "")
		require.NoError(t, err)
		return policy.Switches{Drops: workload.Dropped(own, theirs)}
	}
	authenticating := func(on bool) policy.Switches { return policy.Switches{Authenticates: func() bool { return on }} }
	const hostRule = `{nodeSelector: {}, ingress: [{}]}`
	for _, c := range []struct {
		rule, cause string
		void, sound policy.Switches
	}{
		{hostRule, "[0]: a nodeSelector rule does nothing, since the agent's host firewall is off", policy.Switches{}, policy.Switches{HostFirewall: true}},
		{hostRule, "no network device", policy.Switches{HostFirewall: true, NoDevices: true}, policy.Switches{HostFirewall: true}},
		{`{endpointSelector: {}, egress: [{}, {toPorts: [{ports: [{port: "9", protocol: sctp}]}]}]}`, "[0].egress[1]: it allows no SCTP", policy.Switches{}, policy.Switches{SCTP: true}},
		{`{endpointSelector: {}, ingress: [{fromEntities: [all], authentication: {mode: required}}]}`, "no mutual authentication", authenticating(false), authenticating(true)},
		{`{endpointSelector: {}, ingressDeny: [{fromEndpoints: [{matchLabels: {tier: db}}]}]}`, `"any:tier"`,
			filtering([]string{"nomad:!tier"}, nil), filtering([]string{"nomad:!deploy_time"}, nil)},
		{`{endpointSelector: {matchLabels: {netreap:nomad.job_id: web}}, ingress: [{}]}`, `"netreap:nomad.job_id"`,
			filtering(nil, []string{"nomad:tier"}), filtering([]string{"nomad:tier"}, []string{"nomad:tier", "netreap:.*"})},
	} {
		parsed, err := policy.Parse([]byte(c.rule))
		require.NoError(t, err)
		require.True(t, c.void.MayVoid(parsed.Rules.JSON()), c.rule)
		void, found := parsed.Rules.Void(c.void)
		require.True(t, found, c.rule)
		require.Contains(t, void.Cause, c.cause)
		require.NotEmpty(t, void.Remedy)
		void, found = parsed.Rules.Void(c.sound)
		require.False(t, found, "%s: %v", c.rule, void)
	}
}

func TestANodeSelectorThatSelectsNoNodeIsVoid(t *testing.T) {
	parsed, err := policy.Parse([]byte(`{nodeSelector: {matchLabels: {"reserved:world": ""}}, ingress: [{}]}`))
	require.NoError(t, err)
	require.Contains(t, parsed.Warnings[0], "no node has the label")
	void, _ := parsed.Rules.Void(policy.Switches{HostFirewall: true})
	require.Contains(t, void.Cause, "selects no node")
}
