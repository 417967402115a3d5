//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/diagnose"
	"github.com/netreap/netreap/test/lab"
)

func healthCheck(kind, port, addressMode string) nomad.ServiceCheck {
	check := nomad.ServiceCheck{Type: kind, PortLabel: port, AddressMode: addressMode, Interval: time.Second, Timeout: time.Second}
	if kind == "http" {
		check.Path = "/"
	}
	return check
}

// withChecks has an HTTP check through a mapped port to portA, and TCP checks straight to the other ports.
func withChecks(ports ...uint16) func(*nomad.TaskGroup) {
	return func(group *nomad.TaskGroup) {
		group.Networks[0].DynamicPorts = []nomad.Port{{Label: "http", To: int(portA)}}
		group.Update = &nomad.UpdateStrategy{MaxParallel: new(1), HealthCheck: new("checks"), MinHealthyTime: new(time.Second)}
		group.Services = []*nomad.Service{{Name: "checked", Provider: "nomad", PortLabel: "http", AddressMode: "alloc", Checks: []nomad.ServiceCheck{healthCheck("http", "", "")}}}
		for _, port := range ports {
			check := healthCheck("tcp", fmt.Sprint(port), "alloc")
			check.Name = fmt.Sprint("port-", port)
			group.Services[0].Checks = append(group.Services[0].Checks, check)
		}
	}
}

func (s *site) awaitDeployed(t *testing.T, job string) {
	t.Helper()
	awaitThat(t, "the deployment of "+job, func() error {
		deployment, _, err := s.Nomad.Jobs().LatestDeployment(job, nil)
		if err != nil || deployment == nil || deployment.Status != nomad.DeploymentStatusSuccessful {
			return errors.Join(err, fmt.Errorf("it is %+v", deployment))
		}
		return nil
	})
}

// diffOf is what `policy diff` prints for one policy.
func (s *site) diffOf(t *testing.T, name, policy string) string {
	t.Helper()
	node := s.Nodes[0]
	installFile(t, node.Host, "/run/tmp/"+name+".json", policy)
	text, err := node.Netreap(t.Context(), "policy", "diff", "/run/tmp/"+name+".json")
	require.ErrorContains(t, err, "exit status 1")
	assert.NotContains(t, err.Error(), "warning")
	return text
}

func (s *site) testChecks(t *testing.T) {
	const defaultDeny = `[{"endpointSelector": {}, "ingress": [{}], "egress": [{}]}]`
	ctx, node, portC, portD := t.Context(), s.Nodes[1], lab.Ports[2], lab.Ports[3]
	job := lab.Job{ID: "checked", Node: node}
	first := s.runSpec(t, job, withChecks(portB))[0]
	s.awaitDeployed(t, job.ID)

	t.Log("without the flag")
	awaitThat(t, "diff", func() error {
		return findLine(s.diffOf(t, "closed", defaultDeny), []string{"This cuts", `"checked"`, fmt.Sprint(portB), "--allow-checks"})
	})
	s.put(t, "closed", defaultDeny)
	awaitVerdicts(t, blocked(node, first, portA), blocked(node, first, portB))
	s.awaitDoctor(t, s.Nodes[0], func(d doctorAnswer) bool {
		return d.finds(diagnose.CheckCut, fmt.Sprint(portA)) && d.finds(diagnose.CheckCut, fmt.Sprint(portB))
	})

	t.Log("with the flag, a new job deploys")
	require.NoError(t, s.RunOperator(ctx, append([]string{"--allow-checks"}, s.args...)...))
	job.ID = "checked-too"
	alloc := s.runSpec(t, job, withChecks(portB))[0]
	s.awaitDeployed(t, job.ID)
	onlyChecks := []lab.Expectation{
		passes(node, alloc, portA), passes(node, alloc, portB), blocked(node, alloc, portD), blocked(node, s.web, portA),
		blocked(s.Nodes[0], alloc, portA), blocked(s.Hub, alloc, portA), blocked(s.friend, alloc, portA),
	}
	requireVerdicts(t, append(onlyChecks, blocked(node, alloc, portC))...)
	s.awaitDoctor(t, node, func(d doctorAnswer) bool { return !d.finds(diagnose.CheckCut, "") })

	t.Log("an update in place moves a check, and the operator's restart changes nothing")
	require.Equal(t, alloc, s.runSpec(t, job, withChecks(portB, portC))[0])
	awaitVerdicts(t, passes(node, alloc, portC))
	holdVerdicts(t, onlyChecks, func() {
		require.NoError(t, s.RunOperator(ctx, append([]string{"--allow-checks", "--gc-limit=11"}, s.args...)...))
		s.sync(t)
		s.awaitEnforced(t)
	})

	t.Log("a deny wins")
	s.put(t, "deny", fmt.Sprintf(`[{"endpointSelector": %s, "ingressDeny": [{"fromEntities": ["host"], %s}]}]`, jobSelector(job.ID), toPort(portB)))
	awaitVerdicts(t, blocked(node, alloc, portB), passes(node, alloc, portA))
	s.awaitDoctor(t, node, func(d doctorAnswer) bool {
		return d.finds(diagnose.CheckCut, "checked-too/main, on port "+fmt.Sprint(portB))
	})

	t.Log("it closes nothing")
	s.remove(t, "deny")
	holdVerdicts(t, []lab.Expectation{passes(node, alloc, portA)}, func() {
		s.remove(t, "closed")
		awaitVerdicts(t, passes(s.friend, alloc, portD), passes(s.Hub, alloc, portD), passes(node, alloc, portD))
		s.put(t, "closed", defaultDeny)
		awaitVerdicts(t, onlyChecks...)
	})

	t.Log("without the flag again")
	require.NoError(t, s.RunOperator(ctx, s.args...))
	awaitVerdicts(t, blocked(node, alloc, portA), blocked(node, first, portA))
}
