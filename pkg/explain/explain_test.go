package explain

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cilium/cilium/pkg/identity/identitymanager"
	cilium "github.com/cilium/cilium/pkg/policy"
	"github.com/cilium/cilium/pkg/policy/types"
	testpolicy "github.com/cilium/cilium/pkg/testutils/policy"
	"github.com/cilium/cilium/pkg/u8proto"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/policy"
)

func job(name string) Peer {
	return Peer{Labels: []string{"netreap:nomad.namespace=default", "netreap:nomad.job_id=" + name}}
}

func of(name string) string { return "{matchLabels: {netreap:nomad.job_id: " + name + "}}" }

// engine names its policies p0, p1 and so on.
func engine(t testing.TB, texts ...string) *Engine {
	t.Helper()
	policies := map[string]policy.Rules{}
	for i, text := range texts {
		parsed, err := policy.Parse([]byte(text))
		require.NoError(t, err, text)
		policies[fmt.Sprint("p", i)] = parsed.Rules
	}
	e, err := New(policies)
	require.NoError(t, err)
	return e
}

func explain(t *testing.T, e *Engine, from, to Peer, port uint16) Verdict {
	t.Helper()
	verdict, err := e.Explain(from, to, port, "tcp")
	require.NoError(t, err)
	return verdict
}

func TestExplainNamesTheEntry(t *testing.T) {
	e := engine(t,
		"[{endpointSelector: {}}, {endpointSelector: "+of("db")+", ingress: [{}, {toPorts: [{ports: [{port: 5432, protocol: TCP}]}]}]}]",
		"{endpointSelector: "+of("web")+", egress: [{toEndpoints: ["+of("db")+"], toPorts: [{ports: [{port: 5432, protocol: TCP}], rules: {http: [{path: /}]}}]}]}",
		"{endpointSelector: "+of("db")+", ingressDeny: [{fromEndpoints: ["+of("evil")+"]}]}",
		"{endpointSelector: "+of("evil")+", egressDeny: [{toEntities: [host]}], enableDefaultDeny: {egress: false}}")
	assert.Equal(t, Verdict{Decision{Allowed: true, By: []Origin{{"p1", 0, "egress", 0, true, false}}}, Decision{Allowed: true, By: []Origin{{"p0", 1, "ingress", 1, false, false}}}},
		explain(t, e, job("web"), job("db"), 5432))
	assert.Equal(t, Verdict{}, explain(t, e, job("web"), job("db"), 22))
	assert.Equal(t, Verdict{Decision{Allowed: true}, Decision{Allowed: false, By: []Origin{{"p2", 0, "ingressDeny", 0, false, false}}}},
		explain(t, e, job("evil"), job("db"), 5432))
	open := explain(t, e, job("db"), job("web"), 22)
	assert.True(t, open.Allowed() && open.Egress.Default() && open.Ingress.Default())
	assert.Equal(t, `policy "p0", [1].ingress[2]`, Origin{"p0", 1, "ingress", 2, false, false}.String())
}

// The expected verdicts are those of the untranslated rule on agent 1.15.
func TestInvariant11TheTranslationKeepsEachFormsMeaning(t *testing.T) {
	peers := map[string]Peer{
		"web": job("web"), "other": job("other"), "node": {Labels: []string{"reserved:remote-node"}},
		"outside": {Address: netip.MustParseAddr("192.0.2.7")},
	}
	expression := func(rest string) string {
		return "Endpoints: [{matchExpressions: [{key: netreap:nomad.job_id, " + rest + "}]}]"
	}
	for form, matches := range map[string]string{
		"Endpoints: [{}]":                                        "web other node outside",
		"Endpoints: [" + of("web") + "]":                         "web",
		"Endpoints: [{matchLabels: {nomad.job_id: web}}]":        "web",
		"Endpoints: [{matchLabels: {reserved:remote-node: ''}}]": "node",
		"Endpoints: [{matchLabels: {reserved.world: ''}}]":       "outside",
		expression("operator: In, values: [web]"):                "web",
		expression("operator: NotIn, values: [web]"):             "other node outside",
		expression("operator: Exists"):                           "web other",
		expression("operator: DoesNotExist"):                     "node outside",
		"Entities: [all]":                                        "web other node outside",
		"Entities: [cluster]":                                    "node",
		"Entities: [world]":                                      "outside",
		"CIDR: [192.0.2.0/24]":                                   "outside",
		"CIDR: [0.0.0.0/0]":                                      "outside",
		"CIDRSet: [{cidr: 192.0.0.0/8, except: [192.0.2.0/28]}]": "",
	} {
		subject := "{endpointSelector: " + of("db") + ", "
		allow := engine(t, subject+"ingress: [{from"+form+"}], egress: [{to"+form+"}]}")
		deny := engine(t, subject+"ingress: [{fromEntities: [all]}], egress: [{toEntities: [all]}], ingressDeny: [{from"+form+"}], egressDeny: [{to"+form+"}]}")
		for name, peer := range peers {
			want := slices.Contains(strings.Fields(matches), name)
			assert.Equal(t, []bool{want, want, !want, !want}, []bool{
				explain(t, allow, peer, job("db"), 80).Allowed(), explain(t, allow, job("db"), peer, 80).Allowed(),
				explain(t, deny, peer, job("db"), 80).Allowed(), explain(t, deny, job("db"), peer, 80).Allowed(),
			}, "%s, %s", form, name)
		}
	}
}

func TestAccess(t *testing.T) {
	e := engine(t, "{endpointSelector: "+of("db")+", ingress: [{toPorts: [{ports: [{port: 53, protocol: UDP}, {port: 100, endPort: 200, protocol: TCP}]}]}],"+
		"ingressDeny: [{fromEndpoints: ["+of("web")+"], toPorts: [{ports: [{port: 150}]}]}]}")
	for _, c := range [][3]string{
		{"web", "db", "[100-149/tcp 151-200/tcp 53/udp]"},
		{"other", "db", "[100-200/tcp 53/udp]"},
		{"db", "web", "[1-65535/tcp 1-65535/udp 1-65535/sctp]"},
	} {
		matrix, err := e.Matrix(t.Context(), []Peer{job(c[0]), job(c[1])})
		require.NoError(t, err)
		assert.Equal(t, c[2], fmt.Sprint([]PortRange(matrix.At(0, 1))))
	}
}

func TestAgreesWithLookupFlow(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(items ...string) string { return items[random.IntN(len(items))] }
	for range 30 {
		var texts []string
		for range 6 {
			section := pick("ingress: [{from", "ingress: [{from", "ingressDeny: [{from", "egress: [{to", "egress: [{to", "egressDeny: [{to")
			ports := pick("", fmt.Sprintf(", toPorts: [{ports: [{port: %d, endPort: %d}]}]", 1+random.IntN(4), 4+random.IntN(4)), ", toPorts: [{ports: [{port: 0, protocol: TCP}]}]")
			texts = append(texts, "{endpointSelector: "+pick(of("a"), of("b"))+", "+section+"Endpoints: ["+pick(of("a"), of("b"), "{}")+"]"+ports+"}]}")
		}
		e := engine(t, texts...)
		o := newOracle(t, e, job("a"), job("b"))
		open, from, to := o.access(0, 1), o.members[0], o.members[1]
		ids := identitymanager.NewIDManager(discard())
		repo := cilium.NewPolicyRepository(discard(), o.identities, nil, nil, ids, testpolicy.NewPolicyMetricsNoop())
		repo.GetSubjectSelectorCache().UpdateIdentities(o.identities, nil, new(sync.WaitGroup))
		repo.MustAddPolicyEntries(e.entries)
		for port := uint16(1); port < 10; port++ {
			want, _, _, err := cilium.LookupFlow(discard(), repo, ids, types.Flow{From: from.identity, To: to.identity, Proto: u8proto.TCP, Dport: port})
			require.NoError(t, err)
			got := explain(t, e, job("a"), job("b"), port)
			assert.Equal(t, want.Egress == types.DecisionAllowed, got.Egress.Allowed, "%d %s", port, texts)
			assert.Equal(t, want.Ingress == types.DecisionAllowed, got.Ingress.Allowed, "%d %s", port, texts)
			assert.Equal(t, got.Allowed(), open.has(u8proto.TCP, port))
		}
	}
}

func TestStartsNoGoroutine(t *testing.T) {
	before := runtime.NumGoroutine()
	e := engine(t, "{endpointSelector: {}, ingress: [{fromEndpoints: [{matchLabels: {nomad.namespace: default}}]}]}")
	for i := range 20 {
		assert.True(t, explain(t, e, job(fmt.Sprint(i)), job("db"), 80).Allowed())
	}
	assert.LessOrEqual(t, runtime.NumGoroutine(), before)
}

func TestBadQuestions(t *testing.T) {
	e := engine(t)
	_, err := e.Explain(job("a"), job("b"), 0, "tcp")
	require.ErrorContains(t, err, "port 0")
	_, err = e.Explain(job("a"), job("b"), 8, "gre")
	require.ErrorContains(t, err, "use tcp, udp, sctp")
	_, err = e.Explain(job("a"), Peer{}, 80, "tcp")
	require.ErrorContains(t, err, "the destination: give either labels or an address")
	_, err = e.Matrix(t.Context(), []Peer{{Labels: []string{"nomad:=a"}}})
	require.ErrorContains(t, err, "has no key")
}

func BenchmarkMapOf500Jobs(b *testing.B) {
	var texts []string
	var jobs []Peer
	for i := range 500 {
		jobs = append(jobs, job(fmt.Sprint("j", i)))
		texts = append(texts, fmt.Sprintf("{endpointSelector: %s, ingress: [{fromEndpoints: [%s], toPorts: [{ports: [{port: 80}]}]}]}", of(fmt.Sprint("j", i)), of(fmt.Sprint("j", i+1))))
	}
	var e *Engine
	for b.Loop() {
		e = engine(b, texts...)
		matrix, err := e.Matrix(b.Context(), jobs)
		require.NoError(b, err)
		edges := 0
		for from := range jobs {
			for to := range jobs {
				edges += min(1, len(matrix.At(from, to)))
			}
		}
		require.Equal(b, 499, edges)
	}
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	b.ReportMetric(float64(stats.HeapAlloc)/1e6, "MB-heap")
	runtime.KeepAlive(e)
}
