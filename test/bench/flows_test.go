//go:build bench

package bench

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sys/unix"

	"github.com/netreap/netreap/pkg/flow"
	"github.com/netreap/netreap/pkg/flow/record"
	"github.com/netreap/netreap/test/flows"
	"github.com/netreap/netreap/test/lab"
)

// sinkPort takes connections and closes them.
const sinkPort = 7000

var hubbleFlags = []string{"--enable-hubble", "--monitor-aggregation=medium"}

// flowRig is a caller on the first of two nodes, and a server on the second.
type flowRig struct {
	*lab.Lab
	caller, server lab.Alloc
}

func TestFlows(t *testing.T) {
	t.Run("Node", func(t *testing.T) {
		r := &flowRig{Lab: lab.Start(t, lab.Options{AgentFlags: hubbleFlags})}
		require.NoError(t, r.RunOperator(t.Context(), "--flows"))
		allocs, err := r.RunJobs(t.Context(), lab.Job{ID: "caller", Node: r.Nodes[0]}, lab.Job{ID: "server", Node: r.Nodes[1]})
		require.NoError(t, err)
		r.caller, r.server = allocs[0], allocs[1]
		r.sink(t, sinkPort)
		await(t, "the labels", 100*time.Millisecond, func() bool { return r.caller.Probe(r.server.Port(sinkPort)) == nil })
		r.operatorCost(t)
		r.hubbleCost(t)
	})
	t.Run("Commands", manyRecords)
}

func (r *flowRig) sink(t *testing.T, port uint16) {
	var listener net.Listener
	require.NoError(t, r.server.Netns().Do(func() (err error) {
		listener, err = (&net.ListenConfig{KeepAlive: -1}).Listen(t.Context(), "tcp4", r.server.Port(port).String())
		return err
	}))
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
}

// connectOnce makes one connection from the thread's namespace, and closes it once the server has.
func connectOnce(to netip.AddrPort) error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	if err = unix.Connect(fd, &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}); err == nil {
		_, err = unix.Read(fd, make([]byte, 1))
	}
	if errors.Is(err, unix.EINTR) {
		err = nil
	}
	return errors.Join(err, unix.Close(fd))
}

// load makes perSecond connections a second, or with 0 as many as it can one after another, and returns the rate. port gives each one's.
func (r *flowRig) load(t *testing.T, length time.Duration, perSecond int, port func(i int) uint16) (rate float64) {
	require.NoError(t, r.caller.Netns().Do(func() error {
		start, made := time.Now(), 0
		for ; time.Since(start) < length; made++ {
			if perSecond > 0 {
				time.Sleep(time.Until(start.Add(time.Duration(made) * time.Second / time.Duration(perSecond))))
			}
			if err := connectOnce(r.server.Port(port(made))); err != nil {
				return err
			}
		}
		rate = float64(made) / time.Since(start).Seconds()
		return nil
	}))
	return rate
}

func usualPort(int) uint16 { return sinkPort }

func (r *flowRig) stored(t *testing.T, node *lab.Node) (records flow.Node, writes int64) {
	found, err := r.Etcd.Get(t.Context(), flow.Keys("default").Nodes()+node.Name)
	require.NoError(t, err)
	require.Len(t, found.Kvs, 1)
	records, err = flow.Decode(found.Kvs[0].Value)
	require.NoError(t, err)
	return records, found.Kvs[0].Version
}

func (r *flowRig) operatorCost(t *testing.T) {
	const perSecond, rare = 2000, 50
	for i := range uint16(rare) {
		r.sink(t, sinkPort+1+i)
	}
	r.load(t, time.Duration(rare+10)*time.Second/5, perSecond, func(i int) uint16 {
		if every := perSecond / 5; i%every == 0 && i/every <= rare {
			return sinkPort + uint16(i/every)
		}
		return sinkPort
	})
	var kinds, shares, rates, memory samples
	for _, node := range r.Nodes {
		records, _ := r.stored(t, node)
		kinds = append(kinds, float64(len(slices.DeleteFunc(records.Records, func(r flow.Record) bool { return !r.Needed() || r.Port <= sinkPort }))))
	}
	pids := make([]int, len(r.Nodes))
	for i, node := range r.Nodes {
		var err error
		pids[i], err = node.OperatorPid()
		require.NoError(t, err)
	}
	start := time.Now()
	_, writesBefore := r.stored(t, r.Nodes[0])
	for range reps(6) {
		const length = 20 * time.Second
		before := []time.Duration{cpuTime(t, pids[0]), cpuTime(t, pids[1])}
		rates = append(rates, r.load(t, length, perSecond, usualPort))
		shares = append(shares, 100*float64(max(cpuTime(t, pids[0])-before[0], cpuTime(t, pids[1])-before[1]))/float64(length))
		memory = append(memory, max(ownMemory(t, pids[0]), ownMemory(t, pids[1])))
	}
	records, writes := r.stored(t, r.Nodes[0])
	perMinute, lost := float64(writes-writesBefore)/time.Since(start).Minutes(), 0.0
	for _, gap := range records.Gaps {
		lost += float64(gap.Lost)
	}
	results.add(t, row{section: sectionFlows, measure: "the busier operator, with 2,000 new connections a second", unit: "% of a core", netreap: shares,
		goals: []goal{atMost(shares.median(), 10, "%"), atLeast(rates.median(), perSecond*0.99, " a second")}})
	results.add(t, row{section: sectionFlows, measure: "its own memory meanwhile", unit: "MiB", netreap: memory})
	results.add(t, row{section: sectionFlows, measure: "of 50 kinds with one connection each among those, the kinds that each node records", netreap: kinds,
		goals: []goal{atLeast(slices.Min(kinds), rare, " at worst"), atMost(lost, 0, " events lost")}})
	results.add(t, row{section: sectionFlows, measure: "a node's writes a minute meanwhile", netreap: samples{perMinute}, goals: []goal{atMost(perMinute, 1, "")}})
}

// hubbleCost takes the agents' settings in turns, since the machine's speed drifts.
func (r *flowRig) hubbleCost(t *testing.T) {
	var rates, agents [2]samples
	for turn := range 2 * reps(3) {
		which := (turn + turn/2) % 2
		for _, node := range r.Nodes {
			node.AgentFlags = [][]string{nil, {"--enable-hubble=false"}}[which]
			require.NoError(t, errors.Join(node.Agent.Stop(), node.UseAgent(node.Version), node.Agent.Start(t.Context())))
		}
		// An operator tries Hubble again within 5 s.
		time.Sleep(5 * time.Second)
		before := cpuTime(t, r.Nodes[0].Agent.Pid())
		r.load(t, 4*time.Second, 2000, usualPort)
		agents[which] = append(agents[which], 100*(cpuTime(t, r.Nodes[0].Agent.Pid())-before).Seconds()/4)
		for range 3 {
			rates[which] = append(rates[which], r.load(t, time.Second, 0, usualPort))
		}
	}
	results.add(t, row{section: sectionFlows, measure: "one agent with 2,000 new connections a second, with Hubble and without", unit: "% of a core", netreap: agents[0], floor: agents[1]})
	results.add(t, row{section: sectionFlows, measure: "the most connections a second, one after another, with Hubble and `--flows` and without", netreap: rates[0], floor: rates[1]})
}

// manyRecords simulates 1,000 jobs on 20 nodes. Each calls 25 others, on 4 ports.
func manyRecords(t *testing.T) {
	const peers, ports = 25, 4
	jobs, random := reps(1000), rand.New(rand.NewPCG(1, 24))
	s := newSite(t, jobs, 0)
	var lines []string
	for job := range jobs {
		for _, peer := range random.Perm(jobs)[:peers] {
			for _, port := range random.Perm(20)[:ports] {
				lines = append(lines, fmt.Sprintf("shop/service-%d shop/service-%d %d/tcp", job, peer, 8000+port))
			}
		}
	}
	for i, some := range slices.Collect(slices.Chunk(lines, record.MostRecords)) {
		commit(t, s.etcd.Client, []clientv3.Op{clientv3.OpPut(fmt.Sprint(flow.Keys("default").Nodes(), "node", i), string(flows.Node(time.Now(), some...).Encode()))})
	}
	dir := t.TempDir()
	run := func(want string, args ...string) time.Duration {
		start := time.Now()
		out, _ := exec.Command(netreap().binary, append(args, s.flags...)...).CombinedOutput() // A difference is status 1.
		require.True(t, strings.Contains(string(out), want), "%.1000s", out[max(0, len(out)-1000):])
		return time.Since(start)
	}
	measure := func(what string, took samples) {
		results.add(t, row{section: sectionFlows, measure: what, unit: "ms", netreap: took, goals: []goal{atMost(took.median(), 5000, " ms")}})
	}
	var drafts, wide, whole, one samples
	for i := range 3 {
		drafts.add(run("service-0.yaml", "policy", "draft", filepath.Join(dir, fmt.Sprint(i))))
		wide.add(run(fmt.Sprintf("This cuts %d of the %[1]d", len(lines)), "policy", "diff", writePolicy(t, namespaceWide)))
		whole.add(run(fmt.Sprintf("This cuts none of the %d", len(lines)), "policy", "diff", filepath.Join(dir, "0")))
	}
	run(fmt.Sprint(jobs, " created"), "policy", "apply", filepath.Join(dir, "0"))
	for range 3 {
		one.add(run("closed by", "policy", "diff", "--name=shop/service-0", writePolicy(t, `{"endpointSelector": {"matchLabels": {"nomad.job_id": "service-0"}}, "ingress": [{}]}`)))
	}
	measure("`policy draft` over 100,000 simulated records, of 1,000 jobs", drafts)
	measure("`policy diff` of one rule that cuts them all", wide)
	measure("`policy diff` of the whole draft, 50,000 allows", whole)
	measure("`policy diff` of one policy, once that draft is stored", one)
}
