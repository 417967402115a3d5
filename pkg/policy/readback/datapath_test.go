package readback

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/report"
)

var webLabels = []string{"netreap:nomad.job_id=web", "netreap:nomad.namespace=shop"}

func web(state string, revision uint64) agent.Endpoint {
	return agent.Endpoint{ID: 7, ContainerID: "0123456789", Labels: webLabels, State: state, PolicyRevision: revision}
}

func datapath(needingEnvoy ...string) *Datapath {
	return &Datapath{
		LastFailure:  func(agent.Endpoint) string { return "no space left" },
		NeedingEnvoy: func(agent.Endpoint) []string { return needingEnvoy },
	}
}

func TestAModeThatDropsNothingIsAFaultAtOnce(t *testing.T) {
	audited := web(agent.StateReady, 1)
	audited.Audit = true
	for subject, looks := range map[string][]Look{
		"cilium-agent": {{Mode: agent.Mode{Never: true}}, {Mode: agent.Mode{Audit: true}, Endpoints: []agent.Endpoint{audited}}},
		`endpoint 7 (job "shop/web", allocation 01234567)`: {{Endpoints: []agent.Endpoint{audited}}},
	} {
		for _, look := range looks {
			faults := datapath().Judge(look)
			require.Equal(t, []report.FaultKind{report.FaultNotEnforcing}, kinds(faults))
			require.Equal(t, subject, faults[0].Subject)
		}
	}
}

func TestWhenAnEndpointIsStuck(t *testing.T) {
	withEnvoy := func(e agent.Endpoint) agent.Endpoint { e.UsesEnvoy = true; return e }
	for name, c := range map[string]struct {
		// at is the endpoint at second n, when the agent's revision is n.
		at           func(n uint64) agent.Endpoint
		needingEnvoy []string
		// from is the first second with a fault, or 0 for none.
		from  int
		cause string
	}{
		"in order":                {at: func(n uint64) agent.Endpoint { return web(agent.StateReady, n) }},
		"always busy, but moving": {at: func(n uint64) agent.Endpoint { return web("regenerating", n-1) }},
		"leaving":                 {at: func(uint64) agent.Endpoint { return web("disconnecting", 1) }},
		"ready, but left behind":  {at: func(uint64) agent.Endpoint { return web(agent.StateReady, 0) }, from: 17, cause: "does not come to enforce"},
		"with no identity":        {at: func(uint64) agent.Endpoint { return web(agent.StateWaitingForIdentity, 1) }, from: 16, cause: "identity"},
		"failing and trying again": {at: func(n uint64) agent.Endpoint {
			return web([]string{"regenerating", agent.StateFailed}[n%2], n)
		}, from: 4, cause: "no space left"},
		"HTTP rules with no Envoy": {
			at: func(n uint64) agent.Endpoint { return withEnvoy(web(agent.StateReady, n)) }, needingEnvoy: []string{"api"}, from: 4, cause: `"api", and Envoy does not run`,
		},
		"HTTP rules that are gone": {at: func(n uint64) agent.Endpoint { return withEnvoy(web(agent.StateReady, n)) }},
	} {
		t.Run(name, func(t *testing.T) {
			d := datapath(c.needingEnvoy...)
			for n := 1; n <= 40; n++ {
				faults := d.Judge(Look{At: second(n), EnvoyAbsent: true, Endpoints: append(host(uint64(n), 1), c.at(uint64(n)))})
				if c.from == 0 || n < c.from {
					require.Empty(t, faults, "at second %d", n)
					continue
				}
				require.Equal(t, []report.FaultKind{report.FaultEndpointStuck}, kinds(faults), "at second %d", n)
				require.Contains(t, faults[0].Cause, c.cause)
			}
			require.Empty(t, d.Judge(Look{At: second(41), Endpoints: append(host(41, 1), web(agent.StateReady, 41))}))
		})
	}
}

func TestOnlyPoliciesThatGiveTheWorkloadEnvoysRulesAreNamed(t *testing.T) {
	record := func(id, job, rules string) policy.Record {
		return policy.Record{ID: id, Rules: []byte(`[{"endpointSelector":{"matchLabels":{"netreap:nomad.job_id":"` + job +
			`"}},"egress":[{"toPorts":[{"ports":[{"port":"53","protocol":"TCP"}]` + rules + `}]}]}]`)}
	}
	const http = `,"rules":{"http":[{"method":"GET"}]}`
	require.Equal(t, []string{"http"}, NeedingEnvoy([]policy.Record{
		record("plain", "web", ""), record("http", "web", http), record("other", "db", http), record("dns", "web", `,"rules":{"dns":[{"matchPattern":"*"}]}`),
	}, webLabels))
}
