package judge

import (
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/explain"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/test/rules"
)

func parse(t *testing.T, text string) map[string]policy.Rules {
	t.Helper()
	parsed, err := policy.Parse([]byte(text))
	require.NoError(t, err)
	return map[string]policy.Rules{"p": parsed.Rules}
}

func workload(job, namespace string, more ...string) []string {
	return append([]string{"netreap:nomad.job_id=" + job, "netreap:nomad.namespace=" + namespace}, more...)
}

func TestVerdictsAreThoseOfCiliumsEngine(t *testing.T) {
	subjects := [][]string{workload("web", "default"), workload("db", "default", "nomad:tier=gold"), workload("db", "other", "nomad:tier=tin")}
	peers := []explain.Peer{{Labels: []string{"reserved:host"}}, {Labels: []string{"reserved:remote-node"}}, {Labels: []string{"reserved:init"}}}
	for _, labels := range subjects {
		peers = append(peers, explain.Peer{Labels: labels})
	}
	for i, address := range []string{"10.1.2.3", "10.2.3.4", "192.0.2.9", "203.0.113.1", "203.0.113.1", "2001:db8::1"} {
		peers = append(peers, explain.Peer{Address: netip.MustParseAddr(address), DualStack: i >= 4})
	}
	verdicts := map[bool]int{}
	for seed := range uint64(150) {
		random := rand.New(rand.NewPCG(seed, 24))
		text := rules.Random(random)
		switch seed % 5 {
		case 0:
			// Only the generated rules close anything.
			text = "[" + text[strings.Index(text, "]},")+3:]
		case 1:
			text = strings.Replace(text, `"world"`, `"world-ipv4"`, 1)
		case 2:
			text = strings.Replace(text, `"egress": [{}]`, `"egress": [{}], "enableDefaultDeny": {"egress": false}`, 1)
		}
		policies := parse(t, text)
		engine, err := explain.New(policies)
		require.NoError(t, err)
		j := New(policies)
		for range 40 {
			subject, peer := subjects[random.IntN(len(subjects))], peers[random.IntN(len(peers))]
			q := Question{random.IntN(3) > 0, Labelled(peer.Labels...), []string{"TCP", "TCP", "UDP"}[random.IntN(3)], []uint16{8, 8000, 8001, 8100, 8101}[random.IntN(5)]}
			if peer.Address.IsValid() {
				q.Peer = Outside(peer.Address, "", peer.DualStack)
			}
			want, err := engine.Decide(explain.Peer{Labels: subject}, peer, q.Port, q.Protocol, q.Ingress)
			require.NoError(t, err)
			got := j.Subject(subject).Decide(q)
			require.Equal(t, want.Allowed, got.Allowed, "%s\nat %s: %+v of %+v", text, subject, q, peer)
			require.Equal(t, want.Default(), got.By == nil, "%s\nat %s: %+v of %+v", text, subject, q, peer)
			verdicts[got.Allowed]++
		}
	}
	assert.Greater(t, min(verdicts[true], verdicts[false]), 500)
}

func TestNamesAndPings(t *testing.T) {
	const names = `{toFQDNs: [{matchPattern: "*.example.test"}, {matchName: Other.Test.}]}, {toEntities: [host], icmps: [{fields: [{type: 8}]}]}`
	lookups := func(pattern string) string {
		return `, {toEntities: [host], toPorts: [{ports: [{port: "53"}], rules: {dns: [{matchPattern: "` + pattern + `"}]}}]}`
	}
	to := func(name string) Question {
		return Question{Peer: Outside(netip.MustParseAddr("192.0.2.1"), name, false), Protocol: "TCP", Port: 443}
	}
	for _, c := range []struct {
		egress string
		q      Question
		want   bool
	}{
		{names + lookups("*"), to("api.example.test"), true},
		{names + lookups("*"), to("other.test"), true},
		{names + lookups("*"), to("a.b.example.test"), false},
		{names + lookups("*"), to(""), false},
		{names + lookups("*.test"), to("api.example.test"), false},
		{names, to("api.example.test"), false},
		{names, Question{Peer: Labelled("reserved:host"), Protocol: "ICMP", Port: 8}, true},
		{names, Question{Peer: Labelled("reserved:host"), Protocol: "TCP", Port: 8}, false},
	} {
		assert.Equal(t, c.want, New(parse(t, `{endpointSelector: {}, egress: [`+c.egress+`]}`)).Subject(workload("web", "default")).Decide(c.q).Allowed, "%+v under %s", c.q.Peer, c.egress)
	}
}
