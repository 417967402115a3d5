package explain

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func randomPolicy(r *rand.Rand) string {
	pick := func(choices ...string) string { return choices[r.IntN(len(choices))] }
	selector := func() string {
		name := pick("a", "b", "c", "d")
		term := func(key, rest string) string {
			return "{matchExpressions: [{key: '" + key + "', operator: " + rest + "}]}"
		}
		return pick(of(name), of(name), "{}", "{matchLabels: {nomad.namespace: default}}", "{matchLabels: {nomad:tier: web}}", "{matchLabels: {k8s:tier: web}}",
			"{matchLabels: {tier: web, nomad.job_id: "+name+"}}", term("netreap:nomad.job_id", "NotIn, values: ["+name+"]"), term("nomad.job_id", "In, values: [a, "+name+"]"),
			term("nomad:tier", pick("Exists", "DoesNotExist")), term("reserved:"+pick("init", "host", "world", "aggregate-cluster", "aggregate-world"), "Exists"))
	}
	section := r.IntN(6) % 4
	direction := []string{"from", "to"}[section%2]
	peers := pick("Endpoints: ["+selector()+"]", "Endpoints: ["+selector()+", "+selector()+"]", "Endpoints: ["+selector()+"]", "",
		"Entities: ["+pick("world", "all", "host", "cluster", "remote-node", "init")+"]",
		pick("CIDR: [192.0.2.0/24, 198.51.100.0/24]", "CIDR: [0.0.0.0/0]", "CIDR: ['2001:db8::/32']", "CIDRSet: [{cidr: 192.0.0.0/8, except: [192.0.2.0/28]}]"))
	var fields []string
	if peers != "" {
		fields = append(fields, direction+peers)
	}
	if r.IntN(4) > 0 {
		fields = append(fields, pick("toPorts: [{ports: [{port: 80}]}]", "toPorts: [{ports: [{port: 70, endPort: 90, protocol: TCP}]}]", "toPorts: [{ports: [{port: 0, protocol: UDP}]}]",
			"toPorts: [{ports: [{port: 91, protocol: TCP}]}, {ports: [{port: 80, protocol: UDP}]}]", "toPorts: [{ports: [{port: http}]}]", "icmps: [{fields: [{type: 8}]}]", "toPorts: [{}]"))
	}
	subject := "endpointSelector: " + selector()
	if r.IntN(20) == 0 {
		subject = "nodeSelector: {}"
	}
	return fmt.Sprintf("{%s, %s: [{%s}]%s}", subject, []string{"ingress", "egress", "ingressDeny", "egressDeny"}[section], strings.Join(fields, ", "),
		pick("", "", ", enableDefaultDeny: {ingress: false, egress: false}"))
}

func TestInvariant15ShortCutsAgreeWithWholePolicyMaps(t *testing.T) {
	r := rand.New(rand.NewPCG(7, 7))
	with := func(p Peer, label string) Peer { return Peer{Labels: append(p.Labels, label)} }
	peers := []Peer{
		job("a"), job("b"), with(job("c"), "nomad:tier=web"), with(job("d"), "nomad:tier=db"), job("e"), job("f"), with(job("e"), "nomad:init=yes"),
		{Labels: []string{"reserved:world"}}, {Labels: []string{"reserved:host"}}, {Labels: []string{"reserved:init"}}, {Labels: []string{"reserved:remote-node"}},
		{Address: netip.MustParseAddr("192.0.2.1")}, {Address: netip.MustParseAddr("192.0.3.1")}, {Address: netip.MustParseAddr("2001:db8::1")},
	}
	seen := map[string]bool{}
	for range 150 {
		texts := make([]string, 1+r.IntN(10))
		for i := range texts {
			texts[i] = randomPolicy(r)
		}
		e := engine(t, texts...)
		matrix, err := e.Matrix(t.Context(), peers)
		require.NoError(t, err)
		o := newOracle(t, e, peers...)
		for from := range peers {
			for to := range peers {
				require.Equal(t, o.access(from, to), matrix.At(from, to), "%v to %v under %v", peers[from], peers[to], texts)
				seen[matrix.At(from, to).String()] = true
			}
		}
		for range 15 {
			from, to, protocol, port := r.IntN(len(peers)), r.IntN(len(peers)), protocols()[r.IntN(2)], []uint16{80, 80, 70, 90, 91}[r.IntN(5)]
			verdict, err := e.Explain(peers[from], peers[to], port, protocol.String())
			require.NoError(t, err)
			require.Equal(t, o.verdict(from, to, protocol, port), verdict, "%v to %v on %d/%s under %v", peers[from], peers[to], port, protocol, texts)
		}
	}
	assert.Greater(t, len(seen), 15)
}

// The agent cannot compute such a workload's map at all, whichever peer is asked about.
func TestTwoModesOfAuthenticationGiveNoAnswer(t *testing.T) {
	rule := "{endpointSelector: " + of("db") + ", ingress: [{fromEndpoints: [" + of("other") + "], authentication: {mode: %s}}]}"
	e := engine(t, fmt.Sprintf(rule, "required"), fmt.Sprintf(rule, "disabled"))
	_, err := e.Explain(job("web"), job("db"), 80, "tcp")
	require.ErrorContains(t, err, "authentication")
	_, err = e.Matrix(t.Context(), []Peer{job("web"), job("db")})
	require.ErrorContains(t, err, "authentication")
}

func TestAMapHoldsOnlyThePeerAndPortAskedAbout(t *testing.T) {
	var ranges []string
	for i := range 200 {
		ranges = append(ranges, fmt.Sprintf("198.18.%d.0/24", i))
	}
	e := engine(t, "{endpointSelector: {}, egress: [{toCIDR: ["+strings.Join(ranges, ",")+"], toPorts: [{ports: [{port: 79}, {port: 80}, {port: 81, endPort: 90}]}]}]}")
	peer, err := newMember(Peer{Address: netip.MustParseAddr("198.18.7.1")})
	require.NoError(t, err)
	cut := cutTo(*e.entries[0], peer, 80)
	assert.Len(t, cut.L3, 1)
	assert.Len(t, cut.L4[0].Ports, 1)
}

func TestPeersThatNoRuleTellsApartShareAClass(t *testing.T) {
	survey, err := NewSurvey([]Peer{job("a"), job("db"), job("b"), {Labels: []string{"reserved:world"}}})
	require.NoError(t, err)
	require.NoError(t, survey.add(engine(t, "{endpointSelector: "+of("db")+", ingress: [{fromEndpoints: [{matchLabels: {nomad.namespace: default}}]}]}").entries))
	access, err := survey.Access(t.Context(), 3)
	require.NoError(t, err)
	assert.Equal(t, []int32{0, 1, 0, 2}, access.Class)
	_, err = survey.Access(t.Context(), 2)
	require.ErrorIs(t, err, ErrTooManyClasses)
}

func TestPorts(t *testing.T) {
	web := Ports{{"TCP", 80, 80}, {"TCP", 443, 443}}
	assert.Equal(t, "all ports", AllPorts().String())
	assert.Equal(t, "all ports but 80/tcp, 443/tcp", AllPorts().Without(web).String())
	assert.Equal(t, "1-79/tcp, 81-100/tcp, 80/udp", Ports{{"TCP", 1, 100}, {"UDP", 80, 80}}.Without(web).String())
	assert.Equal(t, web, AllPorts().Within(web))
	assert.Empty(t, web.Without(AllPorts()))
}
