//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/capacity"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/test/lab"
	"github.com/netreap/netreap/test/rules"
)

const smallMap = 512

// mapSite is one node whose policy maps are small.
type mapSite struct {
	*lab.Lab
	node    *lab.Node
	web, db lab.Alloc
}

func TestPolicyMaps(t *testing.T) {
	for _, version := range []lab.Version{lab.Cilium120, lab.Cilium115} {
		t.Run(string(version), func(t *testing.T) {
			flags := []string{fmt.Sprint("--bpf-policy-map-max=", smallMap)}
			if version != lab.Cilium115 {
				// A DNS name then takes room only once it is looked up.
				flags = append(flags, "--tofqdns-preallocate-identities=false")
			}
			l := lab.Start(t, lab.Options{Nodes: 1, Agent: version, L7Proxy: true, AgentFlags: flags})
			require.NoError(t, l.RunOperator(t.Context()))
			allocs, err := l.RunJobs(t.Context(), lab.Job{ID: "web"},
				lab.Job{ID: "db", Meta: map[string]string{"tier": "gold"}}, lab.Job{ID: "old", Meta: map[string]string{"tier": "tin"}})
			require.NoError(t, err)
			s := &mapSite{Lab: l, node: l.Nodes[0], web: allocs[0], db: allocs[1]}
			t.Run("the count is never above the real map's", s.compareCounts)
			t.Run("a full map stays open, and one entry more closes it", s.crossTheLimit)
			t.Run("an overflow that the count misses is closed too", s.overflowUncounted)
			if version != lab.Cilium115 {
				t.Run("so is one by the addresses of DNS names", s.overflowByNames)
			}
		})
	}
}

// apply stores the one policy, and returns an error unless the node comes to enforce it.
func (s *mapSite) apply(t *testing.T, text string) error {
	file := filepath.Join(s.Dir, "maps.json")
	require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
	out, err := s.node.Netreap(t.Context(), "policy", "apply", "--wait", "--timeout=15s", file)
	if err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
}

// entries counts the entries of the allocation's policy map in the kernel.
func (s *mapSite) entries(t *testing.T, alloc lab.Alloc) int {
	endpoint, err := alloc.Endpoint(t.Context())
	require.NoError(t, err)
	out, err := s.node.Dbg(t.Context(), "bpf", "policy", "get", fmt.Sprint(endpoint.ID), "-o", "json")
	require.NoError(t, err)
	var entries []json.RawMessage
	require.NoError(t, json.Unmarshal([]byte(out), &entries), out)
	return len(entries)
}

var rangeLabel = regexp.MustCompile(`cidr:(\S+)`)

// leftoverRanges is a policy for no workload that names the ranges of which the agent has identities.
// Cilium 1.20 never frees one that a file has named twice, and the operator's count leaves those out.
func (s *mapSite) leftoverRanges(t *testing.T) policy.Record {
	var ranges []string
	if s.node.Version != lab.Cilium115 {
		// The agent frees the others after it has built the endpoints.
		time.Sleep(200 * time.Millisecond)
		out, err := s.node.Dbg(t.Context(), "identity", "list")
		require.NoError(t, err)
		for _, label := range rangeLabel.FindAllStringSubmatch(out, -1) {
			ranges = append(ranges, strconv.Quote(strings.ReplaceAll(label[1], "-", ":")))
		}
	}
	return policy.Record{ID: "leftover", Rules: fmt.Appendf(nil, `[{"endpointSelector": %s, "ingress": [{"fromCIDR": [%s]}]}]`, jobSelector("nobody"), strings.Join(ranges, ","))}
}

func (s *mapSite) compareCounts(t *testing.T) {
	client := agent.NewClient(s.node.AgentSocket())
	settings, err := client.Settings(t.Context())
	require.NoError(t, err)
	require.Equal(t, smallMap, settings.PolicyMapSize)
	listed, err := client.Identities(t.Context())
	require.NoError(t, err)
	var identities []capacity.Identity
	for _, identity := range listed {
		identities = append(identities, capacity.Identity{Labels: identity.Labels})
	}
	web, err := s.web.Endpoint(t.Context())
	require.NoError(t, err)
	counter := capacity.NewCounter(settings.Features, 0)
	counter.SetIdentities(identities)

	const cases = 100
	exact := 0
	for random, tried := rand.New(rand.NewPCG(1, 2)), 0; tried < cases; {
		text := rules.Random(random)
		parsed, err := policy.Parse([]byte(text))
		require.NoError(t, err)
		if parsed.Rules.Check(settings.Features) != nil {
			continue
		}
		tried++
		require.NoError(t, s.apply(t, text))
		leftover, inKernel := s.leftoverRanges(t), s.entries(t, s.web)
		counter.Apply(policy.Step{Set: []policy.Record{{ID: "maps", Rules: parsed.Rules.JSON()}, leftover}})
		counted := counter.Usage(web.Labels).Entries
		if counted > inKernel {
			t.Errorf("counted %d entries, and the map has %d: %s", counted, inKernel, text)
		} else if counted == inKernel {
			exact++
		} else {
			t.Logf("counted %d entries, and the map has %d: %s", counted, inKernel, text)
		}
	}
	t.Logf("%d of %d counts were exact", exact, cases)
	require.Greater(t, exact, cases*3/4)
}

// filling is a policy that gives web that many ingress entries, one of them for db on portA.
// egress is closedEgress or openEgress, and names no peer.
func filling(entries int, egress string) string {
	ranges := make([]string, entries-1)
	for i := range ranges {
		ranges[i] = fmt.Sprintf(`"198.18.%d.%d/32"`, i/250, i%250+1)
	}
	return ruleList(allowRule("web", "db", portA), fmt.Sprintf(`{"endpointSelector": %s, "ingress": [{"fromCIDR": [%s], %s}], "egress": %s}`,
		jobSelector("web"), strings.Join(ranges, ","), toPort(portB), egress))
}

const closedEgress, openEgress = `[{}]`, `[]`

func (s *mapSite) awaitFaults(t *testing.T, want ...report.FaultKind) {
	t.Helper()
	awaitThat(t, fmt.Sprint("the faults ", want), func() error {
		response, err := s.Etcd.Get(t.Context(), keys.Cluster(keys.DefaultCluster).Reports()+s.node.Name)
		if err != nil || len(response.Kvs) == 0 {
			return errors.Join(err, errors.New("there is no report"))
		}
		var r report.Node
		require.NoError(t, json.Unmarshal(response.Kvs[0].Value, &r))
		if r.Sources[report.SourcePrefix].Digest == "" || !slices.EqualFunc(r.Faults, want, func(f report.Fault, kind report.FaultKind) bool { return f.Kind == kind }) {
			return fmt.Errorf("the report is %+v", r)
		}
		return nil
	})
}

// requireIsolated wants nothing left in the map but the entries that deny all, and the neighbour untouched.
func (s *mapSite) requireIsolated(t *testing.T, web lab.Alloc) {
	t.Helper()
	s.awaitFaults(t, report.FaultMapFull)
	awaitVerdicts(t, blocked(s.db, web, portA), blocked(web, s.db, portA), passes(s.Hub, s.db, portA))
	require.LessOrEqual(t, s.entries(t, web), 10)
}

func (s *mapSite) crossTheLimit(t *testing.T) {
	// With other rules before them, the two sets could overflow together for a moment.
	require.NoError(t, s.apply(t, filling(2, closedEgress)))
	require.NoError(t, s.apply(t, filling(smallMap, closedEgress)))
	if s.node.Version == lab.Cilium115 {
		// It confirms a rule before it has given identities to the rule's new ranges.
		awaitThat(t, "the ranges", func() error {
			if count := s.entries(t, s.web); count < smallMap {
				return fmt.Errorf("the map has %d entries", count)
			}
			return nil
		})
	}
	require.Equal(t, smallMap, s.entries(t, s.web))
	require.NoError(t, passes(s.db, s.web, portA).Check())

	require.ErrorContains(t, s.apply(t, filling(smallMap+1, closedEgress)), fmt.Sprintf("%d entries in a policy map of %d", smallMap+1, smallMap))
	s.requireIsolated(t, s.web)

	require.NoError(t, s.StopOperator(t.Context()))
	require.NoError(t, s.RunOperator(t.Context()))
	s.requireIsolated(t, s.web)
	require.NoError(t, s.node.Agent.Restart(t.Context()))
	s.requireIsolated(t, s.web)

	require.NoError(t, s.apply(t, filling(smallMap, closedEgress)))
	require.NoError(t, passes(s.db, s.web, portA).Check())
	require.Equal(t, 1, strings.Count(s.node.OperatorLog(), `msg="A fault is over" fault=policy-map-full`), "the isolation was interrupted")
	require.NotContains(t, s.node.OperatorLog(), string(report.FaultStrayRules))
}

// overflowUncounted relies on the entries that leave a direction open, which are not counted.
func (s *mapSite) overflowUncounted(t *testing.T) {
	began := time.Now()
	require.Error(t, s.apply(t, filling(smallMap, openEgress)))
	s.requireIsolated(t, s.web)
	t.Logf("closed and reported within %.0f s", time.Since(began).Seconds())

	began = time.Now()
	again, err := s.RunJob(t.Context(), lab.Job{ID: "web", Meta: map[string]string{"version": "2"}})
	require.NoError(t, err)
	t.Logf("redeployed in %.0f s", time.Since(began).Seconds())
	s.requireIsolated(t, again[0])

	require.NoError(t, s.apply(t, filling(smallMap-10, openEgress)))
	require.NoError(t, passes(s.db, again[0], portA).Check())
}

// overflowByNames fills the map with no change of policy, and then has the agent call the endpoint ready again.
func (s *mapSite) overflowByNames(t *testing.T) {
	const ports = 40
	addrs := map[string]netip.Addr{}
	for n := range smallMap/ports + 1 {
		addrs[fmt.Sprintf("host%d.example.test", n)] = netip.AddrFrom4([4]byte{192, 0, 2, byte(n + 1)})
	}
	serveNamesOnHub(t, s.Hub, addrs)
	var list []string
	for n := range ports {
		list = append(list, fmt.Sprintf(`{"port": "%d", "protocol": "TCP"}`, 7000+n))
	}
	require.NoError(t, s.apply(t, fmt.Sprintf(`[{"endpointSelector": %s, "egress": [
		{"toPorts": [{"ports": [{"port": "53", "protocol": "UDP"}], "rules": {"dns": [{"matchPattern": "*"}]}}]},
		{"toFQDNs": [%s], "toPorts": [{"ports": [%s]}]}]}]`,
		jobSelector("db"), `{"matchName": "`+strings.Join(slices.Collect(maps.Keys(addrs)), `"}, {"matchName": "`)+`"}`, strings.Join(list, ","))))
	for name := range addrs {
		// The lookup that fills the map may get no answer.
		_ = lookUpOnHub(s.db, name)
	}
	_, err := s.RunJob(t.Context(), lab.Job{ID: "unrelated"})
	require.NoError(t, err)
	s.awaitFaults(t, report.FaultMapFull)
	awaitVerdicts(t, blocked(s.Hub, s.db, portA))
	require.NoError(t, s.apply(t, ruleList(allowRule("web", "db", portA))))
	require.NoError(t, passes(s.Hub, s.db, portA).Check())
}
