//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/diagnose"
	"github.com/netreap/netreap/pkg/explain/ways"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/test/lab"
)

type explainedWays struct {
	Allowed, Unsettled bool
	Connections        []struct {
		From, To struct{ Name string }
		Ways     []ways.Way
	}
}

// firstMapped is the first of the nodes' ports that the groups of testWaysAgreeWithPackets map.
const firstMapped = 28000

// randomNodeRule governs some groups of the jobs east and west, with the peers that nodes and mapped ports bring into play.
func randomNodeRule(r *rand.Rand) string {
	pick := func(choices ...string) string { return choices[r.IntN(len(choices))] }
	term := func() string {
		return pick(`"netreap:nomad.job_id": "`+pick("east", "west")+`"`, `"netreap:nomad.task_group_id": "`+pick("near", "far")+`"`)
	}
	var sections []string
	for _, section := range r.Perm(4)[:1+r.IntN(2)] {
		name, side := []string{"ingress", "ingressDeny", "egress", "egressDeny"}[section], []string{"from", "to"}[section/2]
		var entries []string
		for range 2 - section%2 {
			entity := fmt.Sprintf(`"%sEntities": [%q]`, side, pick("host", "host", "remote-node", "remote-node", "world", "world-ipv4", "cluster"))
			peer := pick(entity, entity, fmt.Sprintf(`"%sEndpoints": [{"matchLabels": {%s}}]`, side, term()),
				fmt.Sprintf(`"%sCIDR": [%q]`, side, pick(lab.HubIP+"/32", "192.168.77.0/24", "0.0.0.0/0")))
			entries = append(entries, "{"+peer+pick("", "", ", "+toPort(portA), ", "+toPort(firstMapped+uint16(r.IntN(4))))+"}")
		}
		sections = append(sections, fmt.Sprintf(`%q: [%s]`, name, strings.Join(entries, ", ")))
	}
	return fmt.Sprintf(`{"endpointSelector": {"matchLabels": {"nomad:ways": "yes", %s}}, %s}`, term(), strings.Join(sections, ", "))
}

// awaitReports waits until every node's report passes.
func (s *site) awaitReports(t *testing.T, what string, passes func(*lab.Node, report.Network) bool) {
	t.Helper()
	for _, node := range s.Nodes {
		awaitThat(t, what+" in the report of "+node.Name, func() error {
			cluster, _, err := answerOf[overview.Cluster](node.Netreap(t.Context(), "status", "--cluster", "-o", "json"))
			at := slices.IndexFunc(cluster.Reports, func(r report.Node) bool { return r.Name == node.Name && r.Network != nil })
			if err != nil || at < 0 || !passes(node, *cluster.Reports[at].Network) {
				return errors.Join(err, fmt.Errorf("the reports are %+v", cluster.Reports))
			}
			return nil
		})
	}
}

func (s *site) testWaysAgreeWithPackets(t *testing.T) {
	parties := map[string]lab.Party{lab.HubIP: s.Hub, "node:node1": s.Nodes[0], s.Nodes[1].Addr.String(): s.Nodes[1]}
	port := firstMapped
	for _, id := range []string{"east", "west"} {
		job := lab.Job{ID: id, Meta: map[string]string{"ways": "yes"}, Groups: []lab.Group{{Name: "near", Node: s.Nodes[0]}, {Name: "far", Node: s.Nodes[1]}}}
		for _, alloc := range s.runSpec(t, job, func(group *nomad.TaskGroup) {
			group.Networks[0].ReservedPorts = []nomad.Port{{Label: "http", Value: port, To: int(portA)}}
			group.Services = []*nomad.Service{{Name: id, Provider: "nomad", PortLabel: "http"}}
			port++
		}) {
			parties["default/"+id+"/"+alloc.Group] = alloc
		}
	}
	s.awaitReports(t, "the mapped ports", func(_ *lab.Node, n report.Network) bool { return len(n.Allocations) == 2 })

	random, kinds := rand.New(rand.NewPCG(2, 2)), map[string]int{}
	generated := func() string { return ruleList(randomNodeRule(random), randomNodeRule(random)) }
	round := func(policy string, change func()) {
		s.put(t, "generated", policy)
		s.awaitEnforced(t)
		change()
		assert.NoError(t, lab.CheckAll(s.predictWays(t, parties, kinds)...), policy)
	}
	// These tell what a destination takes the source for, whatever the generator comes up with.
	for _, peers := range []string{`"fromEndpoints": [{"matchLabels": {"nomad:ways": "yes"}}]`, `"fromEntities": ["host"]`} {
		round(`[{"endpointSelector": {"matchLabels": {"nomad:ways": "yes"}}, "ingress": [{`+peers+`}]}]`, func() {})
	}
	for range 5 {
		round(generated(), func() {})
	}
	node := s.Nodes[1]
	for _, flags := range [][]string{{"--enable-policy=always"}, {"--enable-policy=always", "--allow-localhost=always"}} {
		restartAgent(t, node, flags...)
		s.awaitReports(t, "the flags", func(n *lab.Node, network report.Network) bool {
			return n != node || network.Enforcement == report.EnforceAlways && network.AllowLocalhost == (len(flags) > 1)
		})
		round(generated(), func() {})
	}
	restartAgent(t, node)
	audit := func(on bool) {
		_, err := node.Dbg(t.Context(), "config", fmt.Sprint("PolicyAuditMode=", on))
		require.NoError(t, err)
		s.awaitReports(t, "audit mode", func(n *lab.Node, network report.Network) bool {
			return network.Audit == (on && n == node) && !slices.ContainsFunc(network.Allocations, func(a report.Allocation) bool { return a.Audit != network.Audit })
		})
	}
	s.put(t, "closed", `[{"endpointSelector": {"matchLabels": {"nomad:ways": "yes"}}, "ingress": [{}]}]`)
	round(generated(), func() {
		audit(true)
		awaitVerdicts(t, passes(s.Hub, parties["default/east/far"], portB), passes(s.Hub, parties["default/west/far"], portB))
	})
	audit(false)

	cases := 0
	for _, count := range kinds {
		cases += count
	}
	t.Logf("%d cases: %v", cases, kinds)
	assert.GreaterOrEqual(t, cases, 200)
	assert.Len(t, kinds, 16, "each kind of way must be allowed and denied")
}

// predictWays asks explain about every pair, and counts the answers by their kind.
func (s *site) predictWays(t *testing.T, parties map[string]lab.Party, kinds map[string]int) (predicted []lab.Expectation) {
	t.Helper()
	nodes := []string{"node:node1", s.Nodes[1].Addr.String()}
	ask := func(from, to string, port uint16) {
		answer, status, err := answerOf[explainedWays](s.Nodes[0].Netreap(t.Context(), "explain", "-o", "json", "--from", from, "--to", to, "--port", fmt.Sprint(port)))
		require.NoError(t, err)
		require.Equal(t, []bool{answer.Allowed, answer.Unsettled}, []bool{status == 0, status == 2})
		for _, c := range answer.Connections {
			source := parties[c.From.Name]
			_, fromWorkload := source.(lab.Alloc)
			for _, way := range c.Ways {
				if c.From == c.To && way.Via == ways.Direct || strings.Contains(way.Unknown, "denies world-ipv4") {
					continue
				}
				require.Empty(t, way.Unknown)
				e := lab.Expectation{Name: fmt.Sprintf("%s to %s, %s", c.From.Name, c.To.Name, way.Via), From: source, Pass: way.Allowed}
				kind := "between workloads"
				switch {
				case way.Via == ways.Mapped && way.FromNode == "":
					kind = "mapped from outside"
				case way.Via == ways.Mapped && !fromWorkload:
					kind = "mapped from a node"
				case way.Via == ways.Mapped && way.FromNode == way.ToNode:
					kind = "mapped from the same node"
				case way.Via == ways.Mapped:
					kind = "mapped from another node"
				case slices.Contains(nodes, to):
					kind = "to a node"
				case way.FromNode == "":
					continue
				case !fromWorkload && way.FromNode == way.ToNode:
					kind = "from its node"
				case !fromWorkload:
					kind = "from another node"
				}
				if way.Via == ways.Mapped {
					e.To = way.Target()
				} else {
					e.To = parties[c.To.Name].Port(port)
				}
				predicted = append(predicted, e)
				kinds[fmt.Sprintf("%s: %t", kind, way.Allowed)]++
			}
		}
	}
	for _, from := range append([]string{"default/east", "default/west", lab.HubIP}, nodes...) {
		ask(from, "default/east", portA)
		ask(from, "default/west", portA)
		if strings.HasPrefix(from, "default/") {
			ask(from, nodes[0], portA)
			ask(from, nodes[1], portA)
			ask(from, nodes[1], firstMapped+1)
		}
	}
	return predicted
}

func (s *site) testEditThatTakesASiteDown(t *testing.T) {
	const outside = firstMapped + 10
	alloc := s.runSpec(t, lab.Job{ID: "site", Node: s.Nodes[1]}, func(group *nomad.TaskGroup) {
		group.Networks[0].ReservedPorts = []nomad.Port{{Label: "http", Value: outside, To: int(portA)}}
		group.Services = []*nomad.Service{{Name: "site", Provider: "nomad", PortLabel: "http"}}
	})[0]
	nightly := s.Spec(lab.Job{ID: "nightly"})
	nightly.Type, nightly.TaskGroups[0].Update, nightly.TaskGroups[0].ReschedulePolicy = new(nomad.JobTypeBatch), nil, nil
	nightly.Periodic = &nomad.PeriodicConfig{Specs: []string{"0 0 29 2 *"}, SpecType: new("cron")}
	require.NoError(t, s.Submit(t.Context(), nightly))
	defer func() { require.NoError(t, s.StopJob(t.Context(), lab.Job{ID: "nightly"})) }()
	byLabel := allowRule("site", "friend", portA)
	s.put(t, "site", ruleList(byLabel, fmt.Sprintf(`{"endpointSelector": %s, "ingress": [{"fromEntities": ["remote-node"]},
		{"fromEndpoints": [{"matchLabels": {"netreap:nomad.parent_job_id": "nightly"}}]}]}`, jobSelector("site"))))
	awaitVerdicts(t, passes(s.stranger, alloc.Node, outside), blocked(s.stranger, alloc, portA))
	s.awaitEnforced(t)
	s.awaitDoctor(t, alloc.Node, func(d doctorAnswer) bool { return d.finds(diagnose.MappedService, "is let in there") })
	text, err := alloc.Node.Netreap(t.Context(), "explain", "--from", "default/stranger", "--to", "default/site", "--port", fmt.Sprint(portA))
	require.ErrorContains(t, err, "exit status 2", "the direct way is closed, and the mapped one open")
	t.Log("\n" + text)

	diff := s.diffOf(t, "site", ruleList(byLabel))
	t.Log("\n" + diff)
	assert.Regexp(t, `(?m)^remote-node +default/site/main +.*all ports$`, diff)
	assert.Regexp(t, `(?m)^default/nightly/main \(between runs\) +default/site/main +.*all ports$`, diff)

	s.put(t, "site", ruleList(byLabel))
	awaitVerdicts(t, blocked(s.friend, alloc.Node, outside), passes(s.friend, alloc, portA))
	s.awaitEnforced(t)
	s.awaitDoctor(t, alloc.Node, func(d doctorAnswer) bool {
		// With --services, callers need not use the mapped port.
		return d.finds(diagnose.MappedService, "default/friend/main is dropped there") != slices.Contains(s.args, "--services") && !d.finds(diagnose.MappedService, "is let in there")
	})
	text, err = alloc.Node.Netreap(t.Context(), "explain", "--from", "default/friend", "--to", "default/site", "--port", fmt.Sprint(portA))
	require.ErrorContains(t, err, "exit status 2", "the direct way is open, and the one that the service advertises closed")
	t.Log("\n" + text)
}
