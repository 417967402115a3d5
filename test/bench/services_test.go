//go:build bench

package bench

import (
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/grant"
	"github.com/netreap/netreap/test/lab"
)

// The ports of the HAProxy in the caller's group.
const (
	proxyNear = 7001 + iota
	proxyFar
	proxyWeb
	proxyWebEager
)

// balancerConfig is HAProxy at its quickest: beside the caller, in TCP mode, and with a template that waits for nothing.
var balancerConfig = fmt.Sprintf(`global
  nbthread 1
defaults
  mode tcp
  balance roundrobin
  timeout connect 1s
  timeout client 10s
  timeout server 10s
%s%s%s%s`, listener(proxyNear, "near", ""), listener(proxyFar, "far", ""), listener(proxyWeb, "web", "rise 2"), listener(proxyWebEager, "web", "rise 1"))

// listener checks the instances itself if rise is set, since Nomad's catalogue does not know their health.
func listener(port int, service, rise string) string {
	text := fmt.Sprintf("listen port%d\n  bind 127.0.0.1:%[1]d\n", port)
	if rise != "" {
		text += "  option httpchk GET /health\n  default-server check inter 1s fall 1 " + rise + "\n"
	}
	return text + fmt.Sprintf("{{ range nomadService %q }}  server {{ .Address }} {{ .Address }}:{{ .Port }}\n{{ end }}", service)
}

// quickServer answers every request from memory, so that the way to it is most of the cost.
const quickServer = `global
  nbthread 1
frontend hello
  mode http
  timeout client 10s
  bind :8090
  http-request return status 200 content-type text/plain string hello
`

// serviceRig is two nodes whose operators do not lead. The caller is on the first.
type serviceRig struct {
	*lab.Lab
	caller, near, far lab.Alloc
}

func TestServices(t *testing.T) {
	ctx := t.Context()
	r := &serviceRig{Lab: lab.Start(t, lab.Options{})}
	require.NoError(t, r.RunOperator(ctx, "--services", "--role=node"))
	_, err := r.Hub.SpawnNetreap("leader", "--services", "--role=cluster", "--kvstore=etcd", "--kvstore-opts=etcd.config="+r.EtcdConfigFile())
	require.NoError(t, err)

	haproxy := program(t, "haproxy", "sbin/haproxy")
	run := func(job lab.Job, config string) lab.Alloc {
		spec := r.Spec(job)
		group := spec.TaskGroups[0]
		task := *group.Tasks[0]
		task.Name, task.Config = "haproxy", nil
		task.SetConfig("command", haproxy[0]).SetConfig("args", append(haproxy[1:len(haproxy):len(haproxy)], "-W", "-db", "-f", "local/haproxy.cfg"))
		task.Resources = &nomad.Resources{CPU: new(100), MemoryMB: new(1000)}
		task.Templates = []*nomad.Template{{
			EmbeddedTmpl: &config, DestPath: new("local/haproxy.cfg"), ChangeMode: new("signal"), ChangeSignal: new("SIGUSR2"), Splay: new(time.Duration(0)),
			Wait: &nomad.WaitConfig{Min: new(time.Millisecond), Max: new(time.Millisecond)},
		}}
		for _, service := range group.AddTask(&task).Services {
			service.PortLabel = "8090"
		}
		require.NoError(t, r.Submit(ctx, spec))
		allocs, err := r.Allocs(ctx, job)
		require.NoError(t, err)
		return allocs[0]
	}
	r.near = run(lab.Job{ID: "near", Service: "near", Node: r.Nodes[0]}, quickServer)
	r.far = run(lab.Job{ID: "far", Service: "far", Node: r.Nodes[1]}, quickServer)
	r.caller = run(lab.Job{ID: "caller", Node: r.Nodes[0]}, balancerConfig)

	t.Run("LookUps", r.lookUps)
	t.Run("Follows", r.follows)
	t.Run("Cost", r.cost)
	t.Run("Requests", r.requests)
}

func program(t *testing.T, pkg, path string) []string {
	t.Helper()
	argv, err := lab.DebianProgram(pkg, path)
	require.NoError(t, err)
	return argv
}

func (r *serviceRig) addressOf(t *testing.T, service string) (address netip.Addr) {
	t.Helper()
	require.NoError(t, lab.Await(t.Context(), "the address of "+service, func() (err error) {
		address, err = r.caller.LookUp(service + ".default.service.nomad")
		return err
	}))
	return address
}

// asCaller runs a command in the caller's network.
func (r *serviceRig) asCaller(t *testing.T, command []string, args ...string) string {
	t.Helper()
	out, err := r.caller.Node.Run(t.Context(), append(append([]string{"nsenter", "--net=/run/netns/" + r.caller.ID}, command...), args...)...)
	require.NoError(t, err, out)
	return out
}

func field(t *testing.T, text, pattern string) string {
	t.Helper()
	found := regexp.MustCompile(pattern).FindStringSubmatch(text)
	require.NotNil(t, found, "%s in %s", pattern, text)
	return found[1]
}

func figure(t *testing.T, text, pattern string) float64 {
	t.Helper()
	value, err := strconv.ParseFloat(field(t, text, pattern), 64)
	require.NoError(t, err)
	return value
}

// requests takes the three ways in turns, each first as often as the others, since the machine's speed drifts.
func (r *serviceRig) requests(t *testing.T) {
	wrk := program(t, "wrk", "bin/wrk")
	for _, place := range []struct {
		name  string
		to    lab.Alloc
		proxy int
	}{{"on the same node", r.near, proxyNear}, {"across nodes", r.far, proxyFar}} {
		ways := []string{fmt.Sprint(r.addressOf(t, place.to.Job), ":8090"), place.to.Port(8090).String(), fmt.Sprint("127.0.0.1:", place.proxy)}
		var rates, p99s [3]samples
		for turn := range 3 * reps(30) {
			way := (turn + turn/3) % 3
			out := r.asCaller(t, wrk, "--threads=1", "--connections=16", "--duration=1s", "--latency", "http://"+ways[way]+"/")
			require.NotContains(t, out, "Socket errors")
			p99, err := time.ParseDuration(field(t, out, `(?m)^\s+99%\s+(\S+)`))
			require.NoError(t, err)
			rates[way] = append(rates[way], figure(t, out, `Requests/sec:\s+(\S+)`))
			p99s[way].add(p99)
		}
		results.add(t, row{sectionServices, "requests a second through a service's address, " + place.name, "", rates[0], rates[1], rates[2], []goal{
			atLeast(rates[0].median()/rates[1].median(), 0.95, "× floor"), atLeast(rates[0].median()/rates[2].median(), 1, "× HAProxy"),
		}})
		results.add(t, row{sectionServices, "the same, p99", "ms", p99s[0], p99s[1], p99s[2], []goal{
			nearFloor(p99s[0], p99s[1], 1.05), atMost(p99s[0].median()/p99s[2].median(), 1, "× HAProxy"),
		}})
	}
}

func (r *serviceRig) lookUps(t *testing.T) {
	const name, coreDNSPort = "far.default.service.nomad", "5300"
	node, dnsperf := r.caller.Node, program(t, "dnsperf", "bin/dnsperf")
	coreDNS, errBuild := lab.CoreDNS()
	settings, errSettings := agent.NewClient(node.AgentSocket()).Settings(t.Context())
	require.NoError(t, errBuild)
	require.NoError(t, errSettings)
	router := settings.Network.Router.String()
	corefile := fmt.Sprintf(".:%s {\nbind %s\ncache 3600\nhosts /dev/null {\n%s %s\n}\n}", coreDNSPort, router, r.addressOf(t, "far"), name)
	_, err := node.Run(t.Context(), "sh", "-ec", `echo "$1" >/run/tmp/Corefile; echo "$2 A" >/run/tmp/queries`, "sh", corefile, name)
	require.NoError(t, err)
	peer, err := node.Spawn("coredns", coreDNS, "-conf", "/run/tmp/Corefile")
	require.NoError(t, err)
	defer func() { require.NoError(t, peer.Stop()) }()
	await(t, "CoreDNS", 50*time.Millisecond, func() bool { return strings.Contains(peer.Log(), "CoreDNS-") })

	var rates [2]samples
	for turn := range 2 * reps(10) {
		which := (turn + turn/2) % 2
		server := [][]string{{"-s", grant.Resolver}, {"-s", router, "-p", coreDNSPort}}[which]
		out := r.asCaller(t, dnsperf, append(server, "-d", "/run/tmp/queries", "-l", "2", "-c", "8", "-q", "64")...)
		require.Regexp(t, `NOERROR \d+ \(100.00%\)`, out)
		rates[which] = append(rates[which], figure(t, out, `Queries per second:\s+(\S+)`))
	}
	results.add(t, row{sectionServices, "look-ups a second of a service's name, beside CoreDNS with its cache", "", rates[0], nil, rates[1], []goal{
		atLeast(rates[0].median()/rates[1].median(), 1, "× CoreDNS"),
	}})
}
