package impact

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/flow"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/workload"
	"github.com/netreap/netreap/test/flows"
)

var now = time.Date(2026, 12, 1, 12, 0, 0, 0, time.UTC)

func under(t *testing.T, s *Site, text string) *Verdicts {
	t.Helper()
	parsed, err := policy.Parse([]byte(text))
	require.NoError(t, err)
	return s.Under(map[string]policy.Rules{"p": parsed.Rules})
}

func TestCuts(t *testing.T) {
	const (
		open    = `[]`
		closed  = `{endpointSelector: {}, ingress: [{}], egress: [{}]}`
		lookups = `{toEntities: [host], toPorts: [{ports: [{port: "53"}], rules: {dns: [{matchPattern: "*"}]}}]}`
		byName  = `{endpointSelector: {}, egress: [{toFQDNs: [{matchName: b.test}]}, ` + lookups + `]}`
	)
	// a/db runs with meta that its records do not have, and with a check.
	running := []overview.Workload{{Identity: 300, Labels: append(flows.Labels("a/db"), "nomad:tier=gold")}}
	checked := report.Allocation{Identity: 300, Exposure: workload.Exposure{Checks: []workload.CheckedPort{{Port: 81}}}}
	layout := overview.NewLayout(overview.Fleet{Reports: []report.Node{{Network: &report.Network{Settings: report.Settings{AllowChecks: true}, Allocations: []report.Allocation{checked}}}}})
	for _, c := range []struct{ record, before, after, why string }{
		{"a/web a/db 80/tcp", open, closed, "egress closed by p"},
		{"a/web a/db 80/tcp", closed, closed, ""},
		{"a/web a/db 80/tcp", `{endpointSelector: {}, ingress: [{}]}`, closed, ""},
		{"a/web a/db 80/tcp", open, `{endpointSelector: {matchLabels: {tier: gold}}, ingressDeny: [{fromEntities: [all]}]}`, `denied by policy "p", [0].ingressDeny[0]`},
		{"a/web a/db 80/tcp mapped", open, `{endpointSelector: {}, egress: [{}]}`, ""},
		{"a/web a/db 80/tcp suspect", open, closed, ""},
		{"a/web a/db 80/tcp unanswered", open, closed, ""},
		{"a/web a/db 1-9000/udp scan", open, closed, ""},
		{"host a/db 81/tcp", open, closed, ""},
		{"host a/db 82/tcp", open, closed, "ingress closed by p"},
		{"a/sum* a/db 80/tcp", open, `{endpointSelector: {}, egress: [{toEntities: [all]}], ingress: [{fromEndpoints: [{matchLabels: {nomad.job_id: sum}}]}]}`, "ingress closed by p"},
		{"a/web host 100-200/tcp", open, `{endpointSelector: {}, enableDefaultDeny: {egress: false}, egressDeny: [{toEntities: [host], toPorts: [{ports: [{port: "123"}]}]}]}`, `denied by policy "p", [0].egressDeny[0]`},
		{"many a/db 80/tcp", open, `{endpointSelector: {}, ingress: [{fromCIDR: [10.0.0.0/8]}]}`, "ingress closed by p"},
		{"many a/db 80/tcp", open, `{endpointSelector: {}, ingress: [{fromCIDR: [0.0.0.0/0]}]}`, ""},
		{"a/web b.test@192.0.2.1 443/tcp", open, byName, ""},
		{"a/web b.test@192.0.2.1 443/tcp open", byName, byName, ""},
		{"a/web b.test@192.0.2.1 443/tcp open", open, byName, `it is open, and policy "p", [0].egress[0] allows it only after the next look-up of the name`},
	} {
		s, why := NewSite(flows.Cluster(now, c.record), running, layout, now), ""
		for _, cut := range under(t, s, c.before).Cuts(under(t, s, c.after)) {
			why += cut.Why.String()
		}
		assert.Equal(t, c.why, why, "%s under %s", c.record, c.after)
	}
}

func TestUnused(t *testing.T) {
	s := NewSite(flows.Cluster(now, "a/web a/db 80/tcp", "host a/db 22/tcp dropped", "host a/db 23/tcp suspect"), nil, overview.NewLayout(overview.Fleet{}), now)
	const text = `{endpointSelector: {matchLabels: {nomad.job_id: db}}, egress: [{}], ingressDeny: [{fromEntities: [world]}], ingress: [
		{fromEndpoints: [{matchLabels: {nomad.job_id: web}}, {matchLabels: {nomad.job_id: old}}], toPorts: [{ports: [{port: "80"}, {port: "81", protocol: UDP}]}]},
		{fromEntities: [host]}, {fromEndpoints: [{matchLabels: {nomad.namespace: a}}]}]}`
	assert.Equal(t, "[{p 0 ingress 0 false [any:nomad.job_id=old] [81/udp]} {p 0 ingress 1 true [host] []}]", fmt.Sprint(under(t, s, text).Unused(time.Time{}, nil)))
	assert.Len(t, under(t, s, text).Unused(now.Add(time.Second), nil), 3)
	assert.Empty(t, under(t, s, text).Unused(time.Time{}, func(e flow.End) bool { return e.Job == "web" }))
}

func TestWatch(t *testing.T) {
	for _, skew := range []time.Duration{-time.Hour, 0, time.Hour} {
		recorded := flows.Cluster(now.Add(skew), "a/web a/db 80/tcp", "a/web a/db 81/tcp", "a/web a/db 82/tcp", "a/web a/db 80/tcp dropped")
		s := NewSite(recorded, nil, overview.NewLayout(overview.Fleet{}), now)
		before := under(t, s, `{endpointSelector: {}, enableDefaultDeny: {ingress: false}, ingressDeny: [{toPorts: [{ports: [{port: "82"}]}]}]}`)
		after := under(t, s, `{endpointSelector: {}, ingress: [{}]}`)
		w := NewWatch(before, recorded, func(r *flow.Record) bool { return r.Port == 81 })
		began := now.Add(time.Minute)
		// take has the node write, 2 s after the change, of drops that were that long ago.
		take := func(ago time.Duration, lines ...string) []Broken {
			node := flows.Node(began.Add(skew+2*time.Second-ago), lines...)
			node.Written = node.Written.Add(ago)
			return w.Take(store.Update{Entries: []store.Entry{{Key: recorded.Keys.Nodes() + "node1", Value: node.Encode()}}}, after, began, began.Add(2*time.Second))
		}
		assert.Empty(t, take(3*time.Second, "a/web a/db 80/tcp dropped"), "before the change")
		assert.Empty(t, take(0, "a/web a/db 81/tcp dropped"), "meant to be cut")
		assert.Empty(t, take(0, "a/web a/db 82/tcp dropped"), "cut long ago")
		assert.Empty(t, take(0, "a/web a/db 83/tcp dropped"), "never seen to pass")
		assert.Len(t, w.Others, 1)
		assert.Len(t, take(0, "a/new a/db 84/tcp", "a/new a/db 84/tcp dropped"), 1, "passed just before the change")
		broken := take(time.Second, "a/web a/db 80/tcp dropped")
		require.Len(t, broken, 1)
		assert.Equal(t, "a/web/main to a/db/main, 80/tcp: ingress closed by p", fmt.Sprint(broken[0].Record, ": ", broken[0].Why))
	}
}
