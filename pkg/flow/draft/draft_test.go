package draft

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/explain"
	"github.com/netreap/netreap/pkg/flow"
	"github.com/netreap/netreap/pkg/flow/impact"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/workload"
	"github.com/netreap/netreap/test/flows"
)

var now = time.Date(2026, 12, 1, 12, 0, 0, 0, time.UTC)

// cluster is what a draft is made of.
type cluster struct {
	records   []string
	stored    map[string]string
	workloads []overview.Workload
	network   report.Network
	noNames   bool
}

func parse(t *testing.T, text string) policy.Rules {
	t.Helper()
	parsed, err := policy.Parse([]byte(text))
	require.NoError(t, err, text)
	require.NoError(t, parsed.Rules.Check(policy.Newest()), text)
	return parsed.Rules
}

// draft also returns the policies as they would be after apply, and the connections that this would cut.
func (c cluster) draft(t *testing.T) (Result, map[string]policy.Rules, []impact.Cut) {
	t.Helper()
	stored, after := map[string]policy.Rules{}, map[string]policy.Rules{}
	for name, text := range c.stored {
		stored[name], after[name] = parse(t, text), parse(t, text)
	}
	site := impact.NewSite(flows.Cluster(now, c.records...), c.workloads, overview.NewLayout(overview.Fleet{Reports: []report.Node{{Network: &c.network}}}), now)
	result, err := Make(site.Under(stored), Options{
		Only: func(flow.End) bool { return true }, Since: now, Names: !c.noNames, Ranges: true, DNSPort: 53,
		Stored: func(name string) (policy.Rules, error) { return stored[name], nil },
	})
	require.NoError(t, err)
	for _, f := range result.Files {
		after[f.Name] = parse(t, string(f.Text))
	}
	return result, after, site.Under(stored).Cuts(site.Under(after))
}

// TestDraftsAllowExactlyWhatWasRecorded asks Cilium's own engine about every port of every pair.
func TestDraftsAllowExactlyWhatWasRecorded(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 24))
		var names []string
		var peers []explain.Peer
		for job := range 8 + random.IntN(8) {
			// The same IDs are in each namespace, and some would be no strings in plain YAML.
			name := fmt.Sprint([]string{"shop", "bank"}[job%2], "/", []string{"web", "123", "true", "db", "1e3", "null", "a.b", "x_y"}[job/2], []string{"", "", "", "*"}[random.IntN(4)])
			for group := range 1 + random.IntN(3)/2 {
				names = append(names, fmt.Sprint(name, "/g", group))
				peers = append(peers, explain.Peer{Labels: flows.Labels(names[len(names)-1])})
			}
		}
		workloads := len(names)
		names = append(names, "host", "192.0.2.1", "192.0.2.2", "2001:db8::1", "remote-node", "203.0.113.9")
		for _, name := range names[workloads:] {
			if address, err := netip.ParseAddr(name); err == nil {
				peers = append(peers, explain.Peer{Address: address, DualStack: true})
			} else {
				peers = append(peers, explain.Peer{Labels: []string{"reserved:" + name}})
			}
		}
		var c cluster
		want, host, remote := map[[2]int]explain.Ports{}, workloads, len(names)-2
		for i := range 6 * workloads {
			pair := [2]int{i % workloads, random.IntN(len(names) - 1)}
			if random.IntN(2) == 0 {
				slices.Reverse(pair[:])
			}
			port := explain.PortRange{Protocol: []string{"TCP", "TCP", "UDP"}[random.IntN(3)], First: uint16(8000 + random.IntN(6))}
			port.Last = port.First
			kind := []string{"", "", "", "", "open", "dropped", "unanswered", "suspect"}[random.IntN(8)]
			c.records = append(c.records, fmt.Sprint(names[pair[0]], " ", names[pair[1]], " ", port, " ", kind))
			if kind == "" || kind == "open" {
				want[pair] = want[pair].With(explain.Ports{port})
				// A workload's own node is allowed wherever another is.
				if at := slices.Index(pair[:], remote); at >= 0 {
					pair[at] = host
					want[pair] = want[pair].With(explain.Ports{port})
				}
			}
		}
		result, policies, cuts := c.draft(t)
		assert.Empty(t, cuts)
		engine, err := explain.New(policies)
		require.NoError(t, err)
		matrix, err := engine.Matrix(t.Context(), peers)
		require.NoError(t, err)
		for from := range names {
			for to := range names {
				if min(from, to) < workloads {
					require.Equal(t, want[[2]int{from, to}].String(), matrix.At(from, to).String(), "seed %d, %s to %s", seed, names[from], names[to])
				}
			}
		}
		random.Shuffle(len(c.records), func(i, j int) { c.records[i], c.records[j] = c.records[j], c.records[i] })
		again, _, _ := c.draft(t)
		assert.Equal(t, result, again)
	}
}

func TestDraft(t *testing.T) {
	running := func(name string) []overview.Workload {
		return []overview.Workload{{Identity: 300, Labels: flows.Labels(name)}}
	}
	exposing := func(allowChecks bool, to, port uint16) report.Network {
		exposure := workload.Exposure{Mapped: []workload.MappedPort{{Port: port, To: to}}, Checks: []workload.CheckedPort{{Port: to}}}
		return report.Network{Settings: report.Settings{AllowChecks: allowChecks}, Allocations: []report.Allocation{{Identity: 300, Exposure: exposure}}}
	}
	const dns = `{endpointSelector: {}, enableDefaultDeny: {egress: false}, egress: [{toEntities: [host], toPorts: [{ports: [{port: "53"}]}]}]}`
	var many []string
	for port := range 100 {
		many = append(many, fmt.Sprintf("a/db a/web %d/tcp", 1000+port))
	}
	for name, c := range map[string]struct {
		cluster
		// has and lacks are about the JSON of the policy a/web, and the notes.
		has, lacks string
		cuts       int
	}{
		"DNS":                  {cluster{records: []string{"a/web host 53/udp"}}, `["host","remote-node"],"toPorts":[{"ports":[{"port":"53","protocol":"ANY"}]}]`, "dns", 0},
		"DNS is stored":        {cluster{records: []string{"a/web host 53/udp"}, stored: map[string]string{"dns": dns}}, `"egress":[{}]`, "53", 0},
		"a name":               {cluster{records: []string{"a/web host 53/udp", "a/web b.test@192.0.2.1 443/tcp open"}, stored: map[string]string{"dns": dns}}, `"dns":[{"matchPattern":"*"}]`, "proxy", 0},
		"a name, no look-up":   {cluster{records: []string{"a/web b.test@192.0.2.1 443/tcp"}}, `"dns":[{"matchPattern":"*"}]`, "proxy", 0},
		"a port of a node":     {cluster{records: []string{"a/web host 8080/tcp"}}, "placed elsewhere", "remote-node", 0},
		"a pool, no look-up":   {cluster{records: []string{"a/web 192.0.2.1 5432/tcp open"}}, "gets no DNS", "53", 0},
		"a name, no proxy":     {cluster{records: []string{"a/web b.test@192.0.2.1 443/tcp"}, noNames: true}, "--enable-l7-proxy", "matchName", 0},
		"a check, never seen":  {cluster{records: []string{"a/web a/db 1/tcp"}, workloads: running("a/web"), network: exposing(false, 81, 25000)}, `["host"],"toPorts":[{"ports":[{"port":"81"`, "25000", 0},
		"--allow-checks":       {cluster{records: []string{"host a/web 81/tcp"}, workloads: running("a/web"), network: exposing(true, 81, 25000)}, `"ingress":[{}]`, "81", 0},
		"a port with no to":    {cluster{records: []string{"a/db a/web 21000/tcp"}, workloads: running("a/web"), network: exposing(true, 25000, 25000)}, `"port":"20000","endPort":32000`, "21000", 0},
		"a node's chosen port": {cluster{records: []string{"a/web remote-node 21000/tcp"}}, "Nomad may have chosen", "endPort", 0},
		"visitors":             {cluster{records: []string{"many a/web 80/tcp", "192.0.2.1 a/web 80/tcp"}}, `"fromEntities":["world"]`, "192.0.2.1", 0},
		"a crawler":            {cluster{records: []string{"a/web many 443/tcp", "a/web 192.0.2.1 443/tcp"}}, "too many to list", "192.0.2.1", 2},
		"a scan":               {cluster{records: []string{"a/web a/db 1-9000/udp scan", "a/web a/db 22/tcp suspect"}}, `"egress":[{}]`, "toEndpoints", 0},
		"a ping":               {cluster{records: []string{"a/web a/db 8/icmp", "a/web a/db 80/tcp"}}, `"icmps":[{"fields":[{"family":"IPv4","type":8}]}]`, `"port":"8"`, 0},
		"a hundred ports":      {cluster{records: many}, `"1099"`, "endPort", 0},
		"a mapped port":        {cluster{records: []string{"a/web a/db 80/tcp mapped", "a/web host 8443/tcp"}}, `"8443"`, "toEndpoints", 0},
		"no name for a peer":   {cluster{records: []string{"a/web a/é 80/tcp"}}, "no policy can name", "toEndpoints", 1},
		"dropped by now": {
			cluster{records: []string{"a/web a/db 80/tcp"}, stored: map[string]string{"db": `{endpointSelector: {matchLabels: {nomad.job_id: db}}, ingress: [{}]}`}},
			`"egress":[{}]`, "toEndpoints", 0,
		},
		"a stored policy of that name": {
			cluster{records: []string{"a/web a/db 80/tcp"}, stored: map[string]string{"a/web": `{endpointSelector: {matchLabels: {nomad.job_id: web}}, ingress: [{fromCIDR: [192.0.2.0/24]}]}`}},
			`"fromCIDR":["192.0.2.0/24"]`, `"ingress":[{}]`, 0,
		},
	} {
		result, policies, cuts := c.draft(t)
		got := fmt.Sprint(string(policies["a/web"].JSON()), result.Notes)
		assert.Contains(t, got, c.has, name)
		assert.NotContains(t, got, c.lacks, name)
		assert.Len(t, cuts, c.cuts, name)
	}
}

func TestAJobThatWasNotWatchedStaysOpen(t *testing.T) {
	c := cluster{
		records: []string{"a/web a/sum* 80/tcp"},
		workloads: []overview.Workload{
			{Labels: flows.Labels("a/yearly*"), Idle: true}, {Labels: flows.Labels("a/sum*"), Idle: true}, {Labels: flows.Labels("a/elsewhere")},
		},
	}
	result, policies, _ := c.draft(t)
	assert.Equal(t, []string{"a/yearly"}, result.NotRun)
	assert.Len(t, policies, 2)
	assert.True(t, strings.HasPrefix(fmt.Sprint(result.Notes), "[{a/elsewhere/main it has not run on a node that was recording"))
}
