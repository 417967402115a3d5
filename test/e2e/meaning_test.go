//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/netreap/netreap/test/lab"
)

// TestMeaning compares the verdicts of each form of rule with those that agent
// 1.15 gives when it is handed the same text directly.
func TestMeaning(t *testing.T) {
	var reference map[string]verdictTable
	t.Run("reference", func(t *testing.T) { reference = measureReference(t) })
	for _, agent := range []lab.Version{lab.Cilium115, lab.Cilium120} {
		t.Run(string(agent), func(t *testing.T) {
			b := startSite(t, lab.Options{Agent: agent}, inEtcd).startBench(t)
			compareMeaning(t, reference, b.measure(t, b.putInStore))
		})
	}
}

func measureReference(t *testing.T) map[string]verdictTable {
	t.Helper()
	b := startSite(t, lab.Options{Agent: lab.Cilium115}, inEtcd).startBench(t)
	reference := b.measure(t, b.putOnAgent)
	requireBothVerdicts(t, reference)
	return reference
}

func compareMeaning(t *testing.T, reference, got map[string]verdictTable) {
	t.Helper()
	require.NotEmpty(t, reference, "there is no reference to compare with")
	for _, f := range peerForms() {
		var differences []string
		for probe, want := range reference[f.name] {
			if got[f.name][probe] != want {
				differences = append(differences, fmt.Sprintf("%v passes: %t", probe, !want))
			}
		}
		slices.Sort(differences)
		assert.Empty(t, differences, "%s differs from the reference", f.name)
	}
}

// trial is a connection between a placement's subject and a peer.
type trial struct {
	placement placement
	peer      string
}

func (p trial) String() string { return fmt.Sprintf("%s with %s", p.placement, p.peer) }

// verdictTable says which trials pass.
type verdictTable map[trial]bool

// requireBothVerdicts shows that the table can tell forms apart in every trial.
func requireBothVerdicts(t *testing.T, tables map[string]verdictTable) {
	t.Helper()
	seen := map[trial][]bool{}
	for _, table := range tables {
		for probe, pass := range table {
			seen[probe] = append(seen[probe], pass)
		}
	}
	require.NotEmpty(t, seen)
	for probe, verdicts := range seen {
		assert.Subset(t, verdicts, []bool{true, false}, "%s has one verdict for all forms", probe)
	}
}

// formBench is a site with a subject for each placement.
type formBench struct {
	*site
	subjects []lab.Alloc
	peers    map[string]lab.Party
}

func (s *site) startBench(t *testing.T) *formBench {
	t.Helper()
	job := lab.Job{ID: "subjects", Node: s.Nodes[1]}
	for _, p := range allPlacements() {
		job.Groups = append(job.Groups, lab.Group{Name: p.String()})
	}
	b := &formBench{site: s, subjects: s.run(t, job), peers: map[string]lab.Party{
		"the matching job": s.friend, "another job": s.stranger, "a job on its node": s.web,
		"its own node": s.Nodes[1], "another node": s.Nodes[0], "the outside": s.Hub,
	}}
	b.awaitAllPass(t)
	return b
}

func (b *formBench) awaitAllPass(t *testing.T) {
	t.Helper()
	awaitThat(t, "open subjects", func() error {
		for probe, pass := range b.observe(t) {
			if !pass {
				return fmt.Errorf("%s is dropped", probe)
			}
		}
		return nil
	})
}

// measure enforces each form in turn, and returns its verdicts. Given an empty policy, put must remove the one before.
func (b *formBench) measure(t *testing.T, put func(t *testing.T, policy string)) map[string]verdictTable {
	t.Helper()
	tables := map[string]verdictTable{}
	for _, f := range peerForms() {
		if f.legacy {
			put(t, "")
			b.awaitAllPass(t)
		}
		rules := []string{b.nextCanary()}
		for _, p := range allPlacements() {
			rules = append(rules, p.rule(f))
		}
		put(t, ruleList(rules...))
		t.Run(f.name, func(t *testing.T) { tables[f.name] = b.settled(t) })
	}
	put(t, "")
	b.awaitAllPass(t)
	return tables
}

// settled observes once the agent has the canary, which came in the same
// policy, and all its endpoints have caught up.
func (b *formBench) settled(t *testing.T) verdictTable {
	t.Helper()
	awaitVerdicts(t, passes(b.Hub, b.canaries[1], b.canaryPort))
	agent, err := b.Nodes[1].AgentClient()
	require.NoError(t, err)
	var last verdictTable
	awaitThat(t, "steady verdicts", func() error {
		repository, errPolicy := agent.PolicyGet()
		endpoints, errList := agent.EndpointList()
		if err := errors.Join(errPolicy, errList); err != nil {
			return err
		}
		for _, e := range endpoints {
			if e.Status.Policy.Realized.PolicyRevision < repository.Revision {
				return fmt.Errorf("endpoint %d is behind", e.ID)
			}
		}
		before := last
		if last = b.observe(t); !maps.Equal(before, last) {
			return errors.New("they still change")
		}
		return nil
	})
	return last
}

func (b *formBench) observe(t *testing.T) verdictTable {
	t.Helper()
	results := map[trial]*bool{}
	var probes errgroup.Group
	for i, p := range allPlacements() {
		for name, peer := range b.peers {
			from, to, pass := peer, lab.Party(b.subjects[i]), new(bool)
			if p.egress {
				from, to = to, from
			}
			results[trial{p, name}] = pass
			probes.Go(func() (err error) {
				*pass, err = lab.GetsThrough(from, to.Port(portA))
				return err
			})
		}
	}
	require.NoError(t, probes.Wait())
	table := verdictTable{}
	for probe, pass := range results {
		table[probe] = *pass
	}
	return table
}

func (b *formBench) putInStore(t *testing.T, policy string) {
	if policy == "" {
		b.remove(t, "form")
	} else {
		b.put(t, "form", policy)
	}
}

// putOnAgent sends the text to the subjects' agent by PUT /policy, behind netreap's back.
func (b *formBench) putOnAgent(t *testing.T, policy string) {
	const label = "unspec:reference=yes"
	var rules []map[string]json.RawMessage
	method, path, body := http.MethodDelete, "/v1/policy", []byte(`["`+label+`"]`)
	if policy != "" {
		require.NoError(t, json.Unmarshal([]byte(policy), &rules))
		for _, rule := range rules {
			rule["labels"] = json.RawMessage(`["` + label + `"]`)
		}
		text, err := json.Marshal(rules)
		require.NoError(t, err)
		body, err = json.Marshal(string(text))
		require.NoError(t, err)
		method, path = http.MethodPut, path+"?replace=true"
	}
	request, err := http.NewRequestWithContext(t.Context(), method, "http://localhost"+path, bytes.NewReader(body))
	require.NoError(t, err)
	request.Header.Set("Content-Type", "application/json")
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", b.Nodes[1].AgentSocket())
	}}
	response, err := transport.RoundTrip(request)
	require.NoError(t, err)
	answer, err := io.ReadAll(response.Body)
	require.NoError(t, errors.Join(err, response.Body.Close()))
	require.Equal(t, http.StatusOK, response.StatusCode, string(answer))
}
