//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/test/lab"
)

const observedMetrics = "127.0.0.1:9963"

// TestObserving asks a running cluster what it enforces, and why.
func TestObserving(t *testing.T) {
	s := startSite(t, lab.Options{}, inEtcd, "--metrics-address="+observedMetrics, "--doctor-interval=5s")
	s.step(t, "healthy", s.testDoctorFindsNothing)
	s.step(t, "status", s.testStatus)
	s.step(t, "metrics", s.testMetrics)
	s.step(t, "busy-port", s.testBusyPortIsRetried)
	s.step(t, "explain", s.testExplainAgreesWithPackets)
	s.step(t, "doctor", s.testDoctorFindsFaults)
	// This leaves a node broken.
	t.Run("doctor-agent", s.testDoctorFindsAgentFaults)
}

// TestObservingTheOldestAgent covers identities as Consul stores them, and an agent that takes its rules by REST.
func TestObservingTheOldestAgent(t *testing.T) {
	s := startSite(t, lab.Options{Agent: lab.Cilium115, KVStore: lab.Consul, ClusterName: "green"}, inConsul, "--metrics-address="+observedMetrics)
	s.step(t, "healthy", s.testDoctorFindsNothing)
	s.step(t, "explain", s.testExplainAgreesWithPackets)
	s.step(t, "page", s.testPageOnConsul)
}

// awaitEnforced waits until every endpoint enforces what is stored.
func (s *site) awaitEnforced(t *testing.T) {
	t.Helper()
	_, err := s.Nodes[0].Netreap(t.Context(), "policy", "status", "--wait", "--timeout", lab.Patience.String())
	require.NoError(t, err)
}

func (s *site) testStatus(t *testing.T) {
	s.put(t, "web", ruleList(allowRule("web", "friend", portA)))
	s.awaitEnforced(t)
	stored, err := s.Etcd.Get(t.Context(), "netreap/policies/v1/web")
	require.NoError(t, err)

	node, status, err := answerOf[overview.Node](s.web.Node.Netreap(t.Context(), "status", "-o", "json"))
	require.NoError(t, err)
	assert.Zero(t, status, "%+v", node)
	require.NotNil(t, node.Leader)
	assert.Contains(t, node.Policies, overview.InForce{Name: "web", Key: "netreap/policies/v1/web", Revision: uint64(stored.Kvs[0].ModRevision)})
	i := slices.IndexFunc(node.Endpoints, func(e overview.Endpoint) bool { return e.Allocation == s.web.ID })
	require.GreaterOrEqual(t, i, 0)
	web := node.Endpoints[i]
	assert.Equal(t, "default/web/main", web.String())
	assert.Equal(t, []string{s.web.Addr.String()}, web.Addresses)
	identity, err := s.Etcd.Get(t.Context(), fmt.Sprint(identityKeys, web.Identity))
	require.NoError(t, err)
	require.Len(t, identity.Kvs, 1)
	assert.Contains(t, string(identity.Kvs[0].Value), "job_id=web;")

	s.put(t, "typo\x1b[2J", `{"endpointSelector": {}, "ingres": []}`)
	s.sync(t)
	for _, args := range [][]string{{"status"}, {"status", "--cluster"}} {
		awaitThat(t, "the refusal", func() error {
			if text, err := s.web.Node.Netreap(t.Context(), args...); err == nil {
				return errors.New(text)
			}
			return nil
		})
		text, _ := s.web.Node.Netreap(t.Context(), args...)
		t.Log("\n" + text)
		assert.Contains(t, text, `typo\x1b[2J`)
		assert.NotContains(t, text, "\x1b")
	}
	s.remove(t, "typo\x1b[2J")
	s.sync(t)
	s.awaitEnforced(t)

	// The hub has neither an agent nor an operator.
	cluster, status, err := answerOf[overview.Cluster](s.Hub.Netreap(t.Context(),
		withEtcdConfig(s.Lab, "status", "--cluster", "-o", "json", "--cluster-name="+node.Cluster)...))
	require.NoError(t, err)
	assert.Zero(t, status, "%+v", cluster)
	assert.Len(t, cluster.Reports, 2)
	assert.Equal(t, 5, cluster.Workloads)
	require.Len(t, cluster.Policies, 2)
	assert.Equal(t, []int{1, 2}, []int{cluster.Policies[1].Selects, cluster.Policies[1].Enforcing})

	config, err := s.web.Node.Netreap(t.Context(), "config")
	require.NoError(t, err)
	assert.Regexp(t, `(?m)^policy-dir +`+lab.PolicyDir+` +the agent$`, config)
}
