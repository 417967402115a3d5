//go:build e2e

// Package e2e tests netreap on the lab, with real agents and real packets.
package e2e

import (
	"testing"

	"github.com/netreap/netreap/test/lab"
)

// TestTraffic runs the main scenario on each supported pair of agent and store.
func TestTraffic(t *testing.T) {
	// Consul's sessions live at least this long.
	const shortLease = "--lease-ttl=10s"
	for _, c := range []struct {
		name     string
		opts     lab.Options
		policies policyHome
		args     []string
	}{
		{"1.20-etcd", lab.Options{ClusterName: "blue"}, inEtcd, nil},
		{"1.20-docker", lab.Options{Docker: true}, inEtcd, []string{shortLease}},
		{"1.20-consul-policies", lab.Options{WithConsul: true, CNIConfig: lab.PlainCNI}, inConsul,
			[]string{shortLease, "--policy-store=consul", "--policy-store-opts=consul.address=" + lab.ConsulAddr}},
		{"1.20-variables", lab.Options{NomadACL: true}, inVariables, []string{shortLease, "--nomad-variables"}},
		{"1.15-consul", lab.Options{Agent: lab.Cilium115, KVStore: lab.Consul, ClusterName: "green"}, inConsul, []string{shortLease}},
		{"1.15-etcd", lab.Options{Agent: lab.Cilium115, CNIConfig: lab.PlainCNI}, inEtcd, []string{shortLease}},
	} {
		t.Run(c.name, func(t *testing.T) { startSite(t, c.opts, c.policies, c.args...).testTraffic(t) })
	}
}

func (s *site) testTraffic(t *testing.T) {
	s.step(t, "labels", s.testLabels)
	s.step(t, "policy", s.testPolicyLife)
	s.step(t, "deny", s.testDeny)
	s.step(t, "rewrite", s.testRewrite)
	if s.home == inVariables {
		s.step(t, "team", s.testTeamVariables)
	} else {
		s.step(t, "keys", s.testKeys)
	}
	if s.home == inConsul {
		s.step(t, "lost-right", s.testConsulLostRight)
	}
	s.step(t, "bad-policies", s.testBadPolicies)
	s.step(t, "leader", s.testLeaderKilled)
	s.step(t, "reboot", s.testReboot)
	s.step(t, "new-node", s.testNewNodeWithoutStore)
}
