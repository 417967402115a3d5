//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/diagnose"
	"github.com/netreap/netreap/pkg/grant"
	"github.com/netreap/netreap/pkg/service"
	"github.com/netreap/netreap/test/lab"
)

// TestServices calls Docker workloads by name.
func TestServices(t *testing.T) {
	s := startServices(t, lab.Options{Docker: true, NomadACL: true, L7Proxy: true, NomadServerConfig: `server { heartbeat_grace = "20s" }`})
	t.Run("names", s.testNames)
	t.Run("kinds", s.testKindsOfInstance)
	t.Run("health", s.testInstanceHealth)
	t.Run("namespaces", s.testNamespacesAndPolicy)
	t.Run("rollout", s.testRollout)
	t.Run("Invariant17", s.testServicesOutliveTheOperator)
	t.Run("node-down", s.testNodeDown)
}

func (s *site) testNames(t *testing.T) {
	const name = "web.names.service.nomad"
	ctx, node := t.Context(), s.Nodes[0]
	webs := s.runSpec(t, lab.Job{ID: "web", Namespace: "names", Groups: []lab.Group{{Name: "main", Count: 2}}}, asWeb("web"))
	shell := s.runShell(t, lab.Job{ID: "shell", Namespace: "names", Node: node})
	web := s.awaitService(t, name, healthy(2))
	assert.Equal(t, []uint16{portA}, web.Ports)
	assert.Error(t, shell.Probe(netip.AddrPortFrom(web.Address, portA)), "the node holds a service that nobody has asked for")

	for range 5 {
		assert.Equal(t, web.Address.String(), muslFinds(t, shell, "web"))
	}
	require.NoError(t, shell.Probe(netip.AddrPortFrom(web.Address, portA)))
	for _, host := range []string{"web", name, "WEB.names.Service.Nomad."} {
		who, err := wget(ctx, shell, "http://"+host+":8080/who")
		require.NoError(t, err)
		assert.Contains(t, idsOf(webs...), who)
	}
	assert.Equal(t, outsideAddr.String(), muslFinds(t, shell, outsideName))
	_, err := inTask(ctx, shell, "/alloc/lookup", "nobody")
	assert.ErrorContains(t, err, "Name does not resolve")

	t.Log("UDP")
	conn, err := shell.Netns().DialContext(ctx, "udp", netip.AddrPortFrom(web.Address, portA).String())
	require.NoError(t, err)
	defer func() { _ = conn.Close() }()
	who := make([]byte, len(shell.ID))
	_, errWrite := conn.Write([]byte("who"))
	errDeadline := conn.SetReadDeadline(time.Now().Add(5 * time.Second))
	_, errRead := conn.Read(who)
	require.NoError(t, errors.Join(errWrite, errDeadline, errRead))
	assert.Contains(t, idsOf(webs...), string(who))

	t.Log("SRV, for a workload and for a proxy on the host")
	targets := []string{webs[0].Port(portA).String(), webs[1].Port(portA).String()}
	for ns, server := range map[lab.Netns]string{shell.Netns(): grant.Resolver + ":53", node.Netns(): "127.0.0.153:53"} {
		for network, asked := range map[string]string{"udp": name, "tcp": "_web._tcp.names.service.nomad"} {
			reply, err := ns.Ask(network, server, asked, dns.TypeSRV)
			require.NoError(t, err)
			var found []string
			for _, record := range reply.Answer {
				address, err := ns.Ask(network, server, record.(*dns.SRV).Target, dns.TypeA)
				require.NoError(t, err)
				require.Len(t, address.Answer, 1)
				found = append(found, fmt.Sprint(dns.Field(address.Answer[0], 1), ":", record.(*dns.SRV).Port))
			}
			assert.ElementsMatch(t, targets, found)
		}
	}

	t.Log("nobody else is answered")
	router := strings.TrimSpace(shellOn(t, node.Host, `ip -4 -o addr show cilium_host | grep -o 'inet [0-9.]*' | cut -c6-`)) + ":53"
	for _, asked := range []string{name, outsideName} {
		reply, err := s.Hub.Netns().Ask("udp", router, asked, dns.TypeA)
		require.NoError(t, err)
		assert.Equal(t, dns.RcodeRefused, reply.Rcode)
	}

	s.awaitDoctor(t, node, func(d doctorAnswer) bool { return len(d.Findings)+len(d.Skipped) == 0 })

	t.Log("a service that the node does not use costs its agent nothing")
	before, err := os.Stat(node.Path(lab.ServicesFile))
	require.NoError(t, err)
	s.runSpec(t, lab.Job{ID: "other", Namespace: "names", Node: node}, asWeb("other"))
	s.awaitService(t, "other.names.service.nomad", healthy(1))
	after, err := os.Stat(node.Path(lab.ServicesFile))
	require.NoError(t, err)
	assert.Equal(t, before.ModTime(), after.ModTime())

	t.Log("the node lets go of it once its user has ended")
	require.NoError(t, s.StopJob(ctx, lab.Job{ID: "shell", Namespace: "names"}))
	awaitThat(t, "the agent's file", func() error {
		text, err := os.ReadFile(node.Path(lab.ServicesFile))
		if strings.Contains(string(text), web.Address.String()) {
			return errors.New("it has the service")
		}
		return err
	})
}

func (s *site) testKindsOfInstance(t *testing.T) {
	ctx, near, far := t.Context(), s.Nodes[0], s.Nodes[1]
	job := func(id string, node *lab.Node) lab.Job { return lab.Job{ID: id, Namespace: "kinds", Node: node} }
	shell := s.runShell(t, job("shell", near))
	submit := func(job lab.Job, change func(*nomad.TaskGroup)) {
		spec := s.Spec(job)
		asWeb(job.ID)(spec.TaskGroups[0])
		change(spec.TaskGroups[0])
		require.NoError(t, s.Submit(ctx, spec))
		t.Cleanup(func() { require.NoError(t, s.StopJob(contextAfter(t), job)) })
	}
	port80 := func(group *nomad.TaskGroup) { group.Services[0].Meta = map[string]string{"netreap_port": "80"} }
	for id, node := range map[string]*lab.Node{"host-near": near, "host-far": far} {
		submit(job(id, node), func(group *nomad.TaskGroup) {
			port80(group)
			group.Networks = []*nomad.NetworkResource{{Mode: "host", DynamicPorts: []nomad.Port{{Label: "http"}}}}
			group.Tasks[0].SetConfig("network_mode", "host").SetConfig("args", []string{"${NOMAD_PORT_http}"})
		})
	}
	submit(job("bridged", far), func(group *nomad.TaskGroup) { port80(group); group.Networks[0].Mode = "bridge" })
	submit(job("on-task", far), func(group *nomad.TaskGroup) {
		group.Services[0].Meta, group.Services[0].Name = map[string]string{"netreap.port": "80"}, "On-${NOMAD_META_kind}"
		group.Meta, group.Tasks[0].Services, group.Services = map[string]string{"kind": "task"}, group.Services, nil
	})
	submit(job("odd_name", far), func(group *nomad.TaskGroup) { group.Services[0].Name = "${NOMAD_JOB_NAME}" })
	for _, id := range []string{"host-near", "host-far", "bridged", "on-task"} {
		found := s.awaitService(t, id+".kinds.service.nomad", healthy(1))
		who, err := wget(ctx, shell, "http://"+id+"/who")
		assert.NoError(t, err)
		assert.Equal(t, found.Instances[0].Allocation, who, id)
	}
	s.awaitDoctor(t, near, func(d doctorAnswer) bool { return d.finds(diagnose.Check(service.ProblemName), "odd_name") })

	t.Log("a workload reaches itself by name")
	self := s.runSpec(t, job("self", near), func(group *nomad.TaskGroup) {
		asWeb("self")(group)
		group.Tasks[0].Env["CALL"] = "self:8080"
	})[0]
	awaitCalls(t, self, func(c lab.Call) bool { return c.Who == self.ID })
}

func (s *site) testInstanceHealth(t *testing.T) {
	const name = "web.health.service.nomad"
	job := lab.Job{ID: "web", Namespace: "health", Groups: []lab.Group{{Name: "main", Count: 2}}}
	webs := s.runSpec(t, job, asWeb("web"))
	web := s.awaitService(t, name, healthy(2))
	caller := s.startCaller(t, lab.Job{ID: "caller", Namespace: "health", Node: s.Nodes[0]}, "web:8080")
	long := holdEach(t, caller, netip.AddrPortFrom(web.Address, portA), 2)
	answering := func() []string { return answerers(callsDuring(t, caller, func() {})) }
	refused := func(c lab.Call) bool {
		return strings.Contains(c.Failure, "connection refused") && c.Took < time.Second
	}

	holdCalls(t, caller, "a check fails and passes again", func() {
		require.NoError(t, os.WriteFile(webs[0].File("sick"), nil, 0o644))
		found := s.awaitService(t, name, func(s service.Service) bool { return len(s.Healthy()) == 1 })
		assert.Contains(t, fmt.Sprint(found.Instances), "fails")
		awaitCalls(t, caller, func(c lab.Call) bool { return c.Who == webs[1].ID })
		assert.Equal(t, idsOf(webs[1]), answering())
		require.NoError(t, os.Remove(webs[0].File("sick")))
		s.awaitService(t, name, healthy(2))
		assert.Equal(t, idsOf(webs...), answering())
	})

	t.Log("with no healthy instance, callers are refused, and long connections stay")
	for _, one := range webs {
		require.NoError(t, os.WriteFile(one.File("sick"), nil, 0o644))
	}
	awaitCalls(t, caller, refused)
	time.Sleep(time.Second)
	assert.Zero(t, s.checkHeld(t, long))

	t.Log("and with no instance at all, also on a node that never held the service")
	require.NoError(t, s.StopJob(t.Context(), job))
	s.awaitService(t, name, healthy(0))
	awaitCalls(t, caller, refused)
	late := s.runSpec(t, lab.Job{ID: "late", Namespace: "health", Node: s.Nodes[1]}, func(g *nomad.TaskGroup) { g.Tasks[0].Env = map[string]string{"CALL": "web:8080"} })[0]
	awaitCalls(t, late, refused)

	s.runSpec(t, job, asWeb("web"))
	assert.Equal(t, web.Address, s.awaitService(t, name, healthy(2)).Address)
	awaitCalls(t, late, func(c lab.Call) bool { return c.Who != "" })
}

func (s *site) testNamespacesAndPolicy(t *testing.T) {
	ctx, near, far := t.Context(), s.Nodes[0], s.Nodes[1]
	webs, shells := map[string]lab.Alloc{}, map[string]lab.Alloc{}
	for _, namespace := range []string{"shop", "bank"} {
		webs[namespace] = s.runSpec(t, lab.Job{ID: "web", Namespace: namespace, Node: far}, asWeb("web"))[0]
		shells[namespace] = s.runShell(t, lab.Job{ID: "shell", Namespace: namespace, Node: near})
		s.awaitService(t, "web."+namespace+".service.nomad", healthy(1))
	}
	for namespace, shell := range shells {
		who, err := wget(ctx, shell, "http://web:8080/who")
		require.NoError(t, err)
		assert.Equal(t, webs[namespace].ID, who)
	}
	const url = "http://web.shop.service.nomad:8080/who"
	who, err := wget(ctx, shells["bank"], url)
	require.NoError(t, err)
	assert.Equal(t, webs["shop"].ID, who)

	apply := func(name, text string) {
		installFile(t, near.Host, "/run/tmp/policies/"+name+".yaml", text)
		_, err := near.Netreap(ctx, "policy", "apply", "--wait", "/run/tmp/policies/"+name+".yaml")
		require.NoError(t, err)
	}
	defer func() {
		_, err := near.Netreap(ctx, "policy", "delete", "--wait", "closed", "allow", "dns", "names")
		require.NoError(t, err)
	}()
	// agree checks the verdict by a request and by explain.
	agree := func(namespace string, allowed bool) {
		t.Helper()
		_, err := inTask(ctx, shells[namespace], "timeout", "3", "wget", "-q", "-O", "-", url)
		assert.Equal(t, allowed, err == nil, "the request from %s: %v", namespace, err)
		text, err := near.Netreap(ctx, "explain", "--from", namespace+"/shell", "--to", "web.shop.service.nomad")
		if allowed {
			assert.NoError(t, err, text)
		} else {
			assert.ErrorContains(t, err, "exit status 1", text)
		}
	}
	apply("closed", `{endpointSelector: {}, ingress: [{}], egress: [{}]}`)
	apply("allow", `
- endpointSelector: {matchLabels: {"netreap:nomad.namespace": shop, "netreap:nomad.job_id": shell}}
  egress: [{toServices: [{k8sService: {serviceName: web, namespace: shop}}]}]
- endpointSelector: {matchLabels: {"netreap:nomad.job_id": web}}
  ingress: [{fromEndpoints: [{matchLabels: {"netreap:nomad.job_id": shell}}], toPorts: [{ports: [{port: "8080"}]}]}]`)
	agree("shop", false)
	apply("dns", shippedFile(t, "nomad/examples/policies/dns.yaml"))
	agree("shop", true)
	agree("bank", false)
	requireVerdicts(t, passes(shells["shop"], webs["shop"], portA), blocked(shells["shop"], webs["bank"], portA))

	address := s.awaitService(t, "web.shop.service.nomad", healthy(1)).Address.String()
	_, err = near.Netreap(ctx, "explain", "--from", "shop/shell", "--to", address, "--port", "8080")
	assert.ErrorContains(t, err, "give --to web.shop.service.nomad")

	t.Log("toFQDNs")
	outside := lab.Expectation{Name: "to outside", From: shells["shop"], To: netip.AddrPortFrom(outsideAddr, portA)}
	apply("names", fmt.Sprintf(`
- endpointSelector: {matchLabels: {"netreap:nomad.namespace": shop, "netreap:nomad.job_id": shell}}
  egress:
  - {toEntities: [host, remote-node, world], toPorts: [{ports: [{port: "53", protocol: ANY}], rules: {dns: [{matchPattern: "*"}]}}]}
  - toFQDNs: [{matchName: %s}]`, outsideName))
	requireVerdicts(t, outside)
	_, err = wget(ctx, shells["shop"], "http://"+outsideName+":8080/")
	assert.NoError(t, err)
	agree("shop", true)
	assert.Equal(t, s.awaitService(t, "web.shop.service.nomad", healthy(1)).Address.String(), muslFinds(t, shells["shop"], "web"))
}

func (s *site) testRollout(t *testing.T) {
	const name = "web.rollout.service.nomad"
	job := lab.Job{ID: "web", Namespace: "rollout", Groups: []lab.Group{{Name: "main", Count: 3}}}
	s.runSpec(t, job, asWeb("web"))
	web := s.awaitService(t, name, healthy(3))
	caller := s.startCaller(t, lab.Job{ID: "caller", Namespace: "rollout", Node: s.Nodes[0]}, "web:8080")
	through := func(what string, before, after, ending int, change func()) {
		long := holdEach(t, caller, netip.AddrPortFrom(web.Address, portA), before)
		holdCalls(t, caller, what, func() {
			change()
			assert.Equal(t, web.Address, s.awaitService(t, name, healthy(after)).Address)
		})
		assert.Equal(t, ending, s.checkHeld(t, long), what)
	}
	through("a rolling update", 3, 3, 3, func() { s.runSpec(t, job, asWeb("web", "2")) })

	drained := s.Nodes[1]
	there := len(slices.DeleteFunc(s.awaitService(t, name, healthy(3)).Instances, func(i service.Instance) bool { return i.Node != drained.Name }))
	require.NotZero(t, there)
	id, err := drained.NomadID()
	require.NoError(t, err)
	through("a drain", 3, 3, there, func() { shellOn(t, s.Hub, "nomad node drain -enable -yes "+id) })
	shellOn(t, s.Hub, "nomad node eligibility -enable "+id)
	operatorPidOn(t, drained)

	job.Groups[0].Count = 1
	through("a scale-down", 3, 1, 2, func() { s.runSpec(t, job, asWeb("web", "2")) })
}
