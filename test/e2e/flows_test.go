//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cilium/cilium/api/v1/observer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/netreap/netreap/pkg/flow"
	"github.com/netreap/netreap/pkg/flow/hubble"
	"github.com/netreap/netreap/pkg/flow/record"
	"github.com/netreap/netreap/test/lab"
)

// TestFlows takes an application of Docker jobs from an open cluster to default-deny.
func TestFlows(t *testing.T) {
	s := &site{Lab: lab.Start(t, lab.Options{Docker: true, NomadACL: true, L7Proxy: true}), args: []string{"--services", "--lease-ttl=5s"}}
	serveNamesOnHub(t, s.Hub, map[string]netip.Addr{outsideName: outsideAddr})
	require.NoError(t, s.RunOperator(t.Context(), s.args...))
	a := startApplication(t, s)
	stopVisits := a.visit()
	defer func() { _, _ = stopVisits() }()

	installFile(t, s.Nodes[0].Host, "/run/tmp/closed.yaml", `{endpointSelector: {}, ingress: [{}]}`)
	output, status := s.netreap(t, "policy apply --safe /run/tmp/closed.yaml")
	assert.Equal(t, 1, status)
	require.Contains(t, output, "no connections are recorded")

	s.args = append(s.args, "--flows")
	require.NoError(t, s.RunOperator(t.Context(), s.args...))
	if t.Run("record", a.testRecord) && t.Run("scans", a.testScans) && t.Run("close", a.testClose) {
		t.Run("watch", a.testWatch)
		t.Run("restart", a.testRecordsOutliveRestarts)
	}
}

func (a *application) testRecord(t *testing.T) {
	a.awaitFlows(t)
	a.runReport(t)
	a.runReport(t)
	want := append(usualFlows(), "bank/report/main to bank/ledger/main, 8080/tcp: passed")
	for name := range a.allocs {
		want = append(want, "host to "+name+"/main, 8080/tcp: passed")
	}
	got := a.awaitFlows(t, want...)
	a.netreap(t, "flows")
	// Replies, and the addresses of services, are no connections.
	assert.ElementsMatch(t, want, slices.DeleteFunc(got.lines(), func(line string) bool { return strings.Contains(line, ", 53/") }))
}

// knock begins a connection to each target, from the address that comes with it, and waits for none.
func knock(t *testing.T, from lab.Netns, count int, ends func(i int) (source netip.Addr, to netip.AddrPort)) {
	t.Helper()
	require.NoError(t, from.Do(func() error {
		for i := range count {
			source, to := ends(i)
			fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
			if err != nil {
				return err
			}
			err = errors.Join(unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}), unix.Bind(fd, &unix.SockaddrInet4{Addr: source.As4()}))
			_ = unix.Connect(fd, &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}) // Most are refused.
			if err := errors.Join(err, unix.Close(fd)); err != nil {
				return err
			}
			// About 5,000 a second leave the two cores to the application too.
			if i%50 == 0 {
				time.Sleep(8 * time.Millisecond)
			}
		}
		return nil
	}))
}

func ownMiB(t *testing.T, node *lab.Node) float64 {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", operatorPidOn(t, node)))
	require.NoError(t, err)
	kB, err := strconv.ParseFloat(regexp.MustCompile(`RssAnon:\s+(\d+)`).FindStringSubmatch(string(status))[1], 64)
	require.NoError(t, err)
	return kB / 1024
}

type storedNode struct {
	flow.Node
	size, writes int
}

func (a *application) storedRecords(t *testing.T) (all []storedNode) {
	t.Helper()
	stored, err := a.Etcd.Get(t.Context(), flow.Keys("default").Nodes(), clientv3.WithPrefix())
	require.NoError(t, err)
	for _, kv := range stored.Kvs {
		node, err := flow.Decode(kv.Value)
		require.NoError(t, err)
		all = append(all, storedNode{node, len(kv.Value), int(kv.Version)})
	}
	return all
}

// testScans runs before testClose, which checks that the drafted policies allow none of the scans.
func (a *application) testScans(t *testing.T) {
	scanner, victim, start := a.one("shop/front"), a.one("bank/ledger"), time.Now()
	before, memory := a.storedRecords(t), []float64{ownMiB(t, a.Nodes[0]), ownMiB(t, a.Nodes[1])}
	outside := func(i int) netip.Addr {
		return netip.AddrFrom4([4]byte{198, 18 + byte(i%2), byte(i >> 9), byte(i >> 1)})
	}
	// Half of the addresses are the hub's own, and the other half are silent.
	shellOn(t, a.Hub, "ip route add local 198.18.0.0/16 dev lo; ip route add blackhole 198.19.0.0/16")
	knock(t, scanner.Netns(), 65000, func(i int) (netip.Addr, netip.AddrPort) { return scanner.Addr, victim.Port(uint16(i + 1)) })
	knock(t, scanner.Netns(), 100000, func(i int) (netip.Addr, netip.AddrPort) { return scanner.Addr, netip.AddrPortFrom(outside(i), 443) })
	knock(t, a.Hub.Netns(), 20000, func(i int) (netip.Addr, netip.AddrPort) { return outside(2 * i), victim.Port(9999) })
	a.awaitFlows(t, "shop/front/main to many addresses, 443/tcp: unanswered", "many addresses to bank/ledger/main, 9999/tcp: unanswered")
	a.netreap(t, "flows --job bank/ledger")
	for i, node := range a.storedRecords(t) {
		now, writes := ownMiB(t, a.Nodes[i]), node.writes-before[i].writes
		t.Logf("node %d: %d records in %d bytes, %d writes in %s; own memory from %.1f to %.1f MiB; gaps: %v",
			i+1, len(node.Records), node.size, writes, time.Since(start).Round(time.Second), memory[i], now, node.Gaps)
		assert.Less(t, len(node.Records), record.MostRecords/20)
		assert.Less(t, node.size, flow.NodeBytes/10)
		assert.Less(t, writes, 30)
	}
}

func (a *application) testClose(t *testing.T) {
	start, stopVisits := time.Now(), a.visit()
	output, status := a.netreap(t, "policy draft "+draftDir)
	require.Zero(t, status)
	assert.Contains(t, output, "bank/yearly has not run")
	assert.Equal(t, 8, strings.Count(output, "wrote "))
	drafts := shellOn(t, a.Nodes[0].Host, "cat "+draftDir+"/*/*.yaml")
	t.Log(shellOn(t, a.Nodes[0].Host, "cd "+draftDir+"; cat shop/front.yaml bank/pay.yaml bank/ledger.yaml"))
	assert.NotContains(t, drafts, "198.1")
	assert.Contains(t, drafts, `matchName: "`+outsideName)

	output, status = a.netreap(t, "policy apply --safe --watch 10s -m 'close all' "+draftDir)
	require.Zero(t, status)
	assert.Contains(t, output, "nothing that used to pass was dropped")
	a.runReport(t)
	pooled := time.Now()
	require.NoError(t, os.WriteFile(a.one("shop/stock").File("use-pool"), nil, 0o644))
	want := a.everyPair()
	for some := range slices.Chunk(want, 40) {
		requireVerdicts(t, some...)
	}
	overPool, err := a.one("shop/stock").Calls(pooled)
	require.NoError(t, err)
	assert.NotEmpty(t, overPool)
	count, failed := a.calls(t, start)
	visits, err := stopVisits()
	t.Logf("%d calls and %d visits from outside, of which %d failed; %d pairs and ports probed", count, visits, len(failed), len(want))
	assert.NoError(t, errors.Join(append(failed, err)...))
	assert.Greater(t, count, 300)

	t.Log("a drop names its policy, and so does Hubble")
	got := a.awaitFlows(t, "shop/db/main to shop/cart/main, 8080/tcp: dropped", lab.HubIP+" to shop/db/main, 8080/tcp: dropped")
	for _, c := range got.Connections {
		if c.Verdict == flow.Dropped {
			own := map[flow.Side]flow.End{flow.Egress: c.From, flow.Ingress: c.To}[c.Side]
			assert.Equal(t, []string{own.Namespace + "/" + own.Job}, c.Why.Policies, "%s", &c.Record)
		}
	}
	assert.Contains(t, policiesInHubble(t, a.Nodes[1]), "policy shop/db")
	awaitLogLine(t, a.Nodes[1], "Enforcing a change", "bank/ledger")
	output, status = a.netreap(t, "flows --unused")
	assert.Zero(t, status)
	assert.NotContains(t, output, "wholly")
	output, status = a.netreap(t, "policy draft /run/tmp/again")
	assert.Zero(t, status)
	assert.NotContains(t, output, "wrote")
}

func (a *application) testWatch(t *testing.T) {
	const needed = "shop/front/main to shop/stock/main, 8080/tcp"
	node, file := a.Nodes[0], "/run/tmp/wrong/shop/stock.yaml"
	installFile(t, node.Host, file, strings.ReplaceAll(shellOn(t, node.Host, "cat "+draftDir+"/shop/stock.yaml"), `"front"`, `"back"`))
	output, status := a.netreap(t, "policy diff /run/tmp/wrong")
	assert.Equal(t, 1, status)
	cut := regexp.MustCompile(`(?m)^(\w{8}) +shop/front/main +shop/stock/main +8080/tcp .*closed by shop/stock`).FindStringSubmatch(output)
	require.NotNil(t, cut)
	output, status = a.netreap(t, "policy apply --safe /run/tmp/wrong")
	assert.Equal(t, 1, status)
	assert.Contains(t, output, "would cut "+needed)
	requireVerdicts(t, passes(a.one("shop/front"), a.one("shop/stock"), portA))

	// The second time, the drop is of a kind that the node knows.
	for range 2 {
		start := time.Now()
		output, status = a.netreap(t, "policy apply --watch 1m /run/tmp/wrong")
		ended := time.Now()
		assert.Equal(t, 1, status)
		assert.Contains(t, output, "the change was undone, since it dropped "+needed)
		requireVerdicts(t, passes(a.one("shop/front"), a.one("shop/stock"), portA))
		time.Sleep(time.Second)
		calls, err := a.one("shop/front").Calls(start)
		require.NoError(t, err)
		first := slices.IndexFunc(calls, func(c lab.Call) bool { return c.Failure != "" })
		require.GreaterOrEqual(t, first, 0)
		t.Logf("from the first drop until the undo was enforced: %s", ended.Sub(calls[first].Began).Round(time.Millisecond))
	}

	output, status = a.netreap(t, "policy apply --safe --watch 3s --cut "+cut[1]+" /run/tmp/wrong")
	assert.Zero(t, status, output)
	requireVerdicts(t, blocked(a.one("shop/front"), a.one("shop/stock"), portA))
	_, status = a.netreap(t, "policy undo --wait")
	assert.Zero(t, status)
	requireVerdicts(t, passes(a.one("shop/front"), a.one("shop/stock"), portA))

	_, err := a.Etcd.Put(t.Context(), "netreap/policies/v1/by-hand", "[]")
	require.NoError(t, err)
	awaitThat(t, "the log", func() error {
		if output, _ = a.netreap(t, "policy log"); !strings.Contains(output, "by-hand") {
			time.Sleep(time.Second)
			return errors.New("it lacks another tool's write")
		}
		return nil
	})
	assert.Equal(t, 1, strings.Count(output, "external"))
	assert.Equal(t, 3, strings.Count(output, "undo of"))
	assert.Contains(t, output, "close all")
}

func (a *application) testRecordsOutliveRestarts(t *testing.T) {
	before := a.awaitFlows(t)
	require.NoError(t, a.StopOperator(t.Context()))
	output, _ := a.netreap(t, "flows --job bank/report")
	assert.Contains(t, output, "bank/ledger/main")
	assert.Contains(t, output, "not covered: node2")
	output, status := a.netreap(t, "policy apply --safe --name none /run/tmp/closed.yaml")
	assert.Equal(t, 1, status)
	assert.Contains(t, output, "no current records")

	require.NoError(t, a.RunOperator(t.Context(), a.args...))
	restartAgent(t, a.Nodes[1])
	require.Error(t, a.one("shop/db").Probe(a.one("shop/stats").Port(7777)))
	after := a.awaitFlows(t, append(before.lines(), "shop/db/main to shop/stats/main, 7777/tcp: dropped")...)
	assert.Equal(t, before.Since, after.Since)
	stopped := slices.DeleteFunc(after.Gaps, func(g flow.NodeGap) bool { return g.Cause != flow.NotRecording || g.Node != "node2" })
	assert.NotEmpty(t, stopped)
	a.awaitDoctor(t, a.Nodes[0], func(d doctorAnswer) bool { return !d.finds("flows", "") })
}

// policiesInHubble lists the logs of the verdicts that an agent still has.
func policiesInHubble(t *testing.T, node *lab.Node) (logs []string) {
	t.Helper()
	conn, err := grpc.NewClient("unix://"+hubble.Socket(node.AgentSocket()), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	defer func() { _ = conn.Close() }()
	stream, err := observer.NewObserverClient(conn).GetFlows(t.Context(), &observer.GetFlowsRequest{Number: 2000})
	for err == nil {
		var response *observer.GetFlowsResponse
		response, err = stream.Recv()
		logs = append(logs, response.GetFlow().GetPolicyLog()...)
	}
	require.ErrorIs(t, err, io.EOF)
	slices.Sort(logs)
	return slices.Compact(logs)
}
