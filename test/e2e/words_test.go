//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/test/lab"
)

// words is a site of Docker hosts whose second node is in the pool "edge".
type words struct {
	*site
	// ann and bob are callers in the namespace "team", one on each node. eve is in another.
	ann, bob, eve lab.Alloc
}

// TestNomadsWords checks on real packets the policies that use Nomad's own terms: a job's rules in its meta,
// port labels and node pools. It also runs the commands as a team that has only a Nomad token.
func TestNomadsWords(t *testing.T) {
	options := lab.Options{Nodes: 1, Docker: true, NomadACL: true, AgentFlags: []string{"--enable-host-firewall", "--devices=eth0"}}
	w := &words{site: &site{Lab: lab.Start(t, options), written: map[string]bool{}}}
	edge, err := w.NewNode(t.Context())
	require.NoError(t, err)
	edge.NomadClient.Args = append(edge.NomadClient.Args, "-node-pool=edge")
	require.NoError(t, edge.Start(t.Context()))
	require.NoError(t, w.RunOperator(t.Context(), "--job-policies=team", "--nomad-variables", "--lease-ttl=5s"))
	callers := []lab.Job{{ID: "ann", Namespace: "team", Node: w.Nodes[0]}, {ID: "bob", Namespace: "team", Node: edge}, {ID: "eve", Node: w.Nodes[0]}}
	for _, job := range callers {
		w.submit(t, job, func(*nomad.TaskGroup) {})
	}
	allocs, err := w.Allocs(t.Context(), callers...)
	require.NoError(t, err)
	w.ann, w.bob, w.eve = allocs[0], allocs[1], allocs[2]
	awaitVerdicts(t, passes(w.ann, w.bob, portA), passes(w.eve, w.bob, portA))

	t.Run("first packet", w.testFirstPacket)
	t.Run("canary and revert", w.testCanary)
	t.Run("broken rules", w.testBrokenRules)
	t.Run("port labels", w.testPortLabels)
	t.Run("node pool", w.testNodePool)
	t.Run("team", w.testTeam)
	t.Run("without the flag", func(t *testing.T) {
		w.start(t, lab.Job{ID: "closed", Node: edge, Meta: own("ingress: [{}]")}, func(*nomad.TaskGroup) {})
		// An update would stop at the first node with a fault.
		require.NoError(t, w.StopOperator(t.Context()))
		require.NoError(t, w.RunOperator(t.Context(), "--nomad-variables", "--lease-ttl=5s"))
		awaitThat(t, "the fault", func() error {
			if output, _ := w.Nodes[0].Netreap(t.Context(), "policy", "status"); !strings.Contains(output, "job team/closed: its meta netreap.policy is not enforced") {
				return errors.New(output)
			}
			return nil
		})
	})
}

func (w *words) submit(t *testing.T, job lab.Job, change func(*nomad.TaskGroup)) {
	t.Helper()
	spec := w.Spec(job)
	spec.NodePool = new(nomad.NodePoolAll)
	change(spec.TaskGroups[0])
	require.NoError(t, w.Submit(t.Context(), spec))
}

// start runs a job of the team until the test ends.
func (w *words) start(t *testing.T, job lab.Job, change func(*nomad.TaskGroup)) []lab.Alloc {
	t.Helper()
	job.Namespace = "team"
	w.submit(t, job, change)
	t.Cleanup(func() { require.NoError(t, w.StopJob(contextAfter(t), job)) })
	allocs, err := w.Allocs(t.Context(), job)
	require.NoError(t, err)
	return allocs
}

func own(rules string) map[string]string { return map[string]string{"netreap.policy": rules} }

func admits(job, port string) string {
	return fmt.Sprintf("ingress:\n  - fromEndpoints: [{matchLabels: {\"netreap:nomad.job_id\": %s}}]\n    toPorts: [{ports: [{port: %q, protocol: TCP}]}]\n", job, port)
}

func (w *words) awaitStatus(t *testing.T, want int, command string) (output string) {
	t.Helper()
	awaitThat(t, command, func() error {
		var status int
		if output, status = w.netreap(t, command); status != want {
			time.Sleep(time.Second)
			return fmt.Errorf("status %d: %s", status, output)
		}
		return nil
	})
	return output
}

func (w *words) apply(t *testing.T, name, rules string) {
	t.Helper()
	installFile(t, w.Nodes[0].Host, "/run/tmp/"+name+".yaml", rules)
	output, status := w.netreap(t, "policy apply --wait /run/tmp/"+name+".yaml")
	require.Zero(t, status, output)
	t.Cleanup(func() {
		_, err := w.Nodes[0].Netreap(contextAfter(t), "policy", "delete", "--wait", name)
		require.NoError(t, err)
	})
}

func (w *words) testFirstPacket(t *testing.T) {
	calls := func(id, rules string) []lab.Call {
		caller := w.start(t, lab.Job{ID: id, Node: w.Nodes[0], Meta: own(rules)}, func(g *nomad.TaskGroup) {
			g.Tasks[0].Env = map[string]string{"CALL": w.bob.Port(portA).String()}
		})[0]
		var all []lab.Call
		awaitThat(t, "calls", func() (err error) {
			if all, err = caller.Calls(time.Time{}); len(all) < 50 {
				return errors.Join(err, errors.New("too few"))
			}
			return nil
		})
		return all
	}
	for _, call := range calls("mute", "egress: [{}]") {
		require.Empty(t, call.Who, "a call got out")
	}
	w.apply(t, "closed", `{endpointSelector: {matchLabels: {"netreap:nomad.job_id": "eager"}}, egress: [{}]}`)
	for _, call := range calls("eager", `egress: [{toEndpoints: [{matchLabels: {"netreap:nomad.job_id": bob}}]}]`) {
		require.Empty(t, call.Failure)
		require.Less(t, call.Took, time.Second, "its first packet was sent again")
	}
}

func (w *words) testCanary(t *testing.T) {
	job := lab.Job{ID: "web", Namespace: "team", Node: w.Nodes[1], Meta: own(admits("ann", "8080"))}
	canary := func(g *nomad.TaskGroup) {
		g.Update = &nomad.UpdateStrategy{MaxParallel: new(1), Canary: new(1), MinHealthyTime: new(time.Second)}
	}
	old := w.start(t, job, canary)[0]
	first := []lab.Expectation{passes(w.ann, old, portA), blocked(w.bob, old, portA), blocked(w.eve, old, portA), blocked(w.ann, old, portB)}
	requireVerdicts(t, first...)
	assert.Contains(t, w.awaitStatus(t, 0, "explain --from team/ann --to team/web --port 8080"), `policy "job:team/web/main@`)
	assert.Contains(t, w.awaitStatus(t, 0, "policy get job:team/web/main"), `"ann"`)
	assert.Contains(t, w.awaitStatus(t, 0, "status --cluster"), "job:team/web/main@")
	assert.NotContains(t, shellOn(t, w.Nodes[0].Host, "cat "+lab.PolicyDir+"/*.yaml"), "team/web/main", "only the node that runs it carries it")

	holdVerdicts(t, first, func() {
		job.Meta = own(admits("bob", "8080"))
		w.submit(t, job, canary)
		allocs, err := w.Allocs(t.Context(), job)
		require.NoError(t, err)
		require.NotEqual(t, old.ID, allocs[0].ID)
		requireVerdicts(t, blocked(w.ann, allocs[0], portA), passes(w.bob, allocs[0], portA))
	})
	write := &nomad.WriteOptions{Namespace: "team"}
	awaitThat(t, "promotion", func() error {
		deployment, _, err := w.Nomad.Jobs().LatestDeployment("web", &nomad.QueryOptions{Namespace: "team"})
		if err == nil && deployment.Status != nomad.DeploymentStatusSuccessful {
			_, _, err = w.Nomad.Deployments().PromoteAll(deployment.ID, write)
			return errors.Join(err, errors.New(deployment.Status))
		}
		return err
	})
	_, _, err := w.Nomad.Jobs().Revert("web", 0, nil, write, "", "")
	require.NoError(t, err)
	back, err := w.Allocs(t.Context(), job)
	require.NoError(t, err)
	requireVerdicts(t, passes(w.ann, back[0], portA), blocked(w.bob, back[0], portA))

	// It cannot lift an administrator's deny.
	w.apply(t, "deny", `{endpointSelector: {matchLabels: {"netreap:nomad.job_id": web}}, ingressDeny: [{fromEndpoints: [`+jobSelector("ann")+`]}]}`)
	requireVerdicts(t, blocked(w.ann, back[0], portA))

	require.NoError(t, w.StopJob(t.Context(), job))
	awaitThat(t, "the rules to go with the job", func() error {
		if strings.Contains(shellOn(t, w.Nodes[1].Host, "cat "+lab.PolicyDir+"/*.yaml"), "team/web/main") {
			return errors.New("the node has them")
		}
		return nil
	})
}

func (w *words) testBrokenRules(t *testing.T) {
	jobs := map[string]lab.Job{
		`"toPort" is unknown`:                   {ID: "typo", Namespace: "team", Meta: own("ingress: [{toPort: []}]")},
		"can govern only its own job":           {ID: "grabber", Namespace: "team", Meta: own(`{endpointSelector: ` + jobSelector("bob") + `, ingress: [{}]}`)},
		"nodeSelector":                          {ID: "landlord", Namespace: "team", Meta: own(`{nodeSelector: {}, ingress: [{}]}`)},
		`does not name the namespace "default"`: {ID: "unlisted", Namespace: "default", Meta: own("ingress: [{}]")},
	}
	holdVerdicts(t, []lab.Expectation{passes(w.ann, w.bob, portA), passes(w.eve, w.bob, portA)}, func() {
		for _, job := range jobs {
			job.Node = w.Nodes[1]
			w.submit(t, job, func(*nomad.TaskGroup) {})
		}
		for reason, job := range jobs {
			awaitThat(t, "Nomad to show why "+job.ID+" does not start", func() error {
				stubs, _, err := w.Nomad.Jobs().Allocations(job.ID, true, &nomad.QueryOptions{Namespace: job.Namespace})
				var said string
				for _, stub := range stubs {
					for _, state := range stub.TaskStates {
						require.True(t, state.StartedAt.IsZero(), "%s has started", job.ID)
						for _, event := range state.Events {
							said += event.DisplayMessage + "\n"
						}
					}
				}
				if !strings.Contains(strings.ReplaceAll(said, `\"`, `"`), reason) {
					return errors.Join(err, errors.New(said))
				}
				return nil
			})
			require.NoError(t, w.StopJob(t.Context(), job))
		}
	})
}

func (w *words) testPortLabels(t *testing.T) {
	w.apply(t, "api", "endpointSelector: "+jobSelector("api")+"\n"+admits("ann", "rpc"))
	job := lab.Job{ID: "api", Groups: []lab.Group{{Name: "main", Count: 2}}}
	allocs := w.start(t, job, func(g *nomad.TaskGroup) {
		g.Networks[0].DynamicPorts = []nomad.Port{{Label: "rpc"}}
		g.Constrain(nomad.NewConstraint("", nomad.ConstraintDistinctHosts, "true"))
		g.Tasks[0].Config["args"] = append(g.Tasks[0].Config["args"].([]string), "${NOMAD_PORT_rpc}")
	})
	ports := map[uint16]bool{}
	for _, a := range allocs {
		info, _, err := w.Nomad.Allocations().Info(a.ID, &nomad.QueryOptions{Namespace: "team"})
		require.NoError(t, err)
		port := uint16(info.AllocatedResources.Shared.Ports[0].Value)
		ports[port] = true
		requireVerdicts(t, passes(w.ann, a, port), blocked(w.bob, a, port), blocked(w.ann, a, portA))
	}
	t.Logf("dynamic ports: %v", ports)
	installFile(t, w.Nodes[0].Host, "/run/tmp/tests.yaml", `
- {from: team/ann, to: team/api, port: rpc, via: direct, expect: allowed}
- {from: "*", fromExcept: team/ann, to: team/api, expect: denied}`)
	w.awaitStatus(t, 0, "policy test /run/tmp/tests.yaml")
	w.awaitStatus(t, 1, "explain --from team/bob --to team/api --port rpc")
}

func (w *words) testNodePool(t *testing.T) {
	const port = 7777
	for _, node := range w.Nodes {
		listenIn(t, node.Netns(), node.Port(port))
	}
	closes := func(label string) string {
		return fmt.Sprintf(`{nodeSelector: {matchLabels: {%s}}, enableDefaultDeny: {ingress: false}, ingressDeny: [{fromEntities: [world], toPorts: [{ports: [{port: "%d", protocol: TCP}]}]}]}`, label, port)
	}
	core, edge := w.Nodes[0], w.Nodes[1]
	requireVerdicts(t, passes(w.Hub, core, port), passes(w.Hub, edge, port))
	holdVerdicts(t, []lab.Expectation{passes(w.Hub, core, port), passes(w.ann, w.bob, portA)}, func() {
		w.apply(t, "edge", closes(`"netreap:nomad.node_pool": edge`))
		requireVerdicts(t, blocked(w.Hub, edge, port))
		w.apply(t, "sealed", closes(`"nomad:sealed": "yes"`))
	})
	explain := fmt.Sprintf("explain --from %s --port %d --to node:", lab.HubIP, port)
	assert.Contains(t, w.awaitStatus(t, 1, explain+edge.Name), `denied by policy "edge"`)
	w.awaitStatus(t, 0, explain+core.Name)

	shellOn(t, core.Host, "nomad node meta apply sealed=yes")
	awaitVerdicts(t, blocked(w.Hub, core, port))
	assert.Contains(t, w.awaitStatus(t, 1, explain+core.Name), `denied by policy "sealed"`)
	shellOn(t, core.Host, "nomad node meta apply -unset sealed")
	awaitVerdicts(t, passes(w.Hub, core, port))
}

// testTeam runs on the hub, which has no agent, and is given no kvstore.
func (w *words) testTeam(t *testing.T) {
	_, err := w.Nomad.ACLPolicies().Upsert(&nomad.ACLPolicy{Name: "team", Rules: strings.ReplaceAll(shippedFile(t, "nomad/acl/nomad-author.hcl"), `"shop"`, `"team"`)}, nil)
	require.NoError(t, err)
	token, _, err := w.Nomad.ACLTokens().Create(&nomad.ACLToken{Type: "client", Policies: []string{"team"}}, nil)
	require.NoError(t, err)
	binary, err := w.Binary()
	require.NoError(t, err)
	team := func(command string) (string, error) {
		script := fmt.Sprintf("NOMAD_TOKEN=$0 NOMAD_NAMESPACE=team NETREAP_POLICY_STORE=nomad %s %s 2>&1", binary, command)
		output, err := w.Hub.Run(t.Context(), "sh", "-c", script, token.SecretID)
		t.Logf("netreap %s\n%s", command, output)
		if err != nil {
			return output, errors.New("it failed")
		}
		return output, nil
	}
	w.putVariable(t, "default", "netreap/policies/v1/secret-plan", `[{"endpointSelector": {}, "toPort": 1}]`)
	for round := range 6 {
		caller, other := []lab.Alloc{w.ann, w.bob}[round%2], []lab.Alloc{w.bob, w.ann}[round%2]
		installFile(t, w.Hub, "/run/tmp/lockdown.yaml", "endpointSelector: {}\n"+admits(caller.Job, "8080"))
		began := time.Now()
		output, err := team("policy apply --wait /run/tmp/lockdown.yaml")
		t.Logf("it took %s", time.Since(began))
		require.NoError(t, err)
		requireVerdicts(t, passes(caller, other, portA), blocked(other, caller, portA), blocked(w.eve, other, portA))
		assert.Contains(t, output, "enforced on 2 of 2 nodes")
	}
	output, err := team("policy status -o json")
	assert.NoError(t, err, "another namespace's broken policy is not the team's")
	assert.NotContains(t, output, "secret-plan")

	// These agents have no DNS proxy.
	installFile(t, w.Hub, "/run/tmp/names.yaml", `{endpointSelector: {}, egress: [{toFQDNs: [{matchName: example.com}]}]}`)
	output, err = team("policy apply --wait /run/tmp/names.yaml")
	assert.Error(t, err)
	assert.Contains(t, output, "--enable-l7-proxy")
	assert.NotContains(t, output, "secret-plan")

	listed := w.awaitStatus(t, 0, "policy list -A")
	assert.Contains(t, listed, "nomad:default/secret-plan")
	assert.Contains(t, listed, "nomad:team/lockdown")
	assert.Contains(t, w.awaitStatus(t, 0, "policy history nomad:team/lockdown"), "current")
	w.awaitStatus(t, 0, "policy rollback --wait nomad:team/lockdown")
	w.awaitStatus(t, 0, "policy delete --wait nomad:team/names nomad:team/lockdown")
	requireVerdicts(t, passes(w.eve, w.bob, portA), passes(w.ann, w.bob, portA))
}
