package policy

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/test/releases"
)

// withoutEachFlag is the agent with one flag off, by that flag's name.
func withoutEachFlag(minor int) map[string]Agent {
	without := func(turnOff func(*Agent)) Agent {
		agent := agentAt(minor)
		turnOff(&agent)
		return agent
	}
	return map[string]Agent{
		"enable-l7-proxy":                  without(func(a *Agent) { a.L7Proxy = false }),
		"enable-icmp-rules":                without(func(a *Agent) { a.ICMPRules = false }),
		"enable-node-selector-labels":      without(func(a *Agent) { a.NodeSelectorLabels = false }),
		"enable-extended-ip-protocols":     without(func(a *Agent) { a.ExtendedIPProtocols = false }),
		"enable-non-default-deny-policies": without(func(a *Agent) { a.NonDefaultDeny = false }),
	}
}

func TestEverySupportedReleaseIsRecorded(t *testing.T) {
	recorded := releases.Recorded(t).Releases
	for minor := OldestMinor; minor <= NewestMinor; minor++ {
		assert.True(t, slices.ContainsFunc(recorded, func(r releases.Release) bool { return r.Minor == minor }), "add 1.%d to test/releases/record", minor)
	}
}

// The verdicts are those of each release's own parser, validation and schema.
func TestInvariant11APolicyMeansTheSameOrIsRefused(t *testing.T) {
	recorded := releases.Recorded(t).Rules
	require.NotEmpty(t, recorded)
	for _, rule := range recorded {
		parsed, err := Parse(rule.JSON)
		if err != nil {
			assert.NotEmpty(t, rule.Verdicts[NewestMinor].Refusal, "%s is valid: %v", rule.JSON, err)
			continue
		}
		assertSafe(t, parsed.Rules)
		for minor, verdict := range rule.Verdicts {
			switch err := parsed.Rules.Check(agentAt(minor)); {
			case strings.Contains(verdict.Refusal, "serverNames"):
				// The one exception, which docs/agents.md states. The agent takes the rule and can only
				// allow less by it, where a refusal would take the policy's default-deny away too.
				assert.Contains(t, string(rule.JSON), "*")
			case verdict.Refusal != "":
				assert.Error(t, err, "1.%d does not enforce %s: %s", minor, rule.JSON, verdict.Refusal)
			case err != nil:
				assert.Regexp(t, "needs Kubernetes objects|can be a label only in the ingress", err.Error(), "1.%d enforces %s", minor, rule.JSON)
			default:
				// Check may ask for more flags: an agent also takes rules that its proxy or datapath then ignores.
				for _, flag := range verdict.Flags {
					assert.ErrorContains(t, parsed.Rules.Check(withoutEachFlag(minor)[flag]), "--"+flag, "1.%d needs it for %s", minor, rule.JSON)
				}
			}
		}
	}
}

// TestCompat shows the agent's side of this.
func TestOnlyAStartingAgent117RefusesDNSNames(t *testing.T) {
	for _, entry := range []string{"toFQDNs: [{matchName: a.b}]", "toPorts: [{ports: [{port: '53'}], rules: {dns: [{matchPattern: '*'}]}}]"} {
		parsed, err := Parse([]byte("{endpointSelector: {}, egress: [{" + entry + "}]}"))
		require.NoError(t, err)
		for minor := OldestMinor; minor <= NewestMinor; minor++ {
			agent := agentAt(minor)
			require.NoError(t, parsed.Rules.Check(agent))
			agent.Starting = true
			assert.Equal(t, minor == 17, parsed.Rules.Check(agent) != nil, "1.%d: %s", minor, entry)
			assert.NoError(t, parsed.Rules.Narrow(agent).Check(agent))
		}
	}
}
