//go:build bench

package bench

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/test/lab"
)

// noSelfCheck keeps a periodic request, which no allocation causes, out of the count.
const noSelfCheck = "NETREAP_DOCTOR_INTERVAL=0"

// meter is a TCP proxy on the hub that counts what a server sends.
type meter struct {
	url  string
	sent atomic.Int64
}

func (m *meter) Write(p []byte) (int, error) {
	m.sent.Add(int64(len(p)))
	return len(p), nil
}

func (r *rig) startMeter(t *testing.T, server netip.AddrPort) *meter {
	t.Helper()
	var listener net.Listener
	require.NoError(t, r.Hub.Netns().Do(func() (err error) {
		listener, err = net.Listen("tcp4", r.Hub.Port(0).String())
		return err
	}))
	t.Cleanup(func() { _ = listener.Close() })
	m := &meter{url: "http://" + listener.Addr().String()}
	relay := func(client net.Conn) {
		defer func() { _ = client.Close() }()
		upstream, err := r.Hub.Netns().DialContext(t.Context(), "tcp4", server.String())
		if err != nil {
			return
		}
		go func() {
			_, _ = io.Copy(upstream, client)
			_ = upstream.Close()
		}()
		_, _ = io.Copy(io.MultiWriter(m, client), upstream)
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go relay(client)
		}
	}()
	return m
}

// simulatedNode is a place on the hub whose agent is a fake with no endpoints and no rules.
func (r *rig) simulatedNode(t *testing.T, nomadURL string) place {
	t.Helper()
	name := fmt.Sprint("sim", r.next())
	// A registration outlives its operator. Each names the one real Nomad node, so in later
	// rows the leader would list that node's allocations once for every simulated node.
	t.Cleanup(func() {
		_, err := r.Etcd.Delete(context.WithoutCancel(t.Context()), keys.Cluster(keys.DefaultCluster).Nodes()+name)
		require.NoError(t, err)
	})
	dir := filepath.Join(r.Dir, name)
	require.NoError(t, os.MkdirAll(filepath.Join(dir, "state"), 0o755))
	routes := http.NewServeMux()
	for path, answer := range map[string]string{
		"config": fmt.Sprintf(`{"status":{"kvstoreConfiguration":{"type":"etcd","options":{"etcd.config":%q}},"daemonConfigurationMap":{"ClusterName":"default"}}}`,
			r.EtcdConfigFile()),
		"healthz":  fmt.Sprintf(`{"cilium":{"msg":%q},"cluster":{"self":%q}}`, r.node.Version, name),
		"endpoint": `[]`,
		"policy":   `{"policy":"[]","revision":1}`,
	} {
		routes.HandleFunc("GET /v1/"+path, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, answer)
		})
	}
	socket := filepath.Join(dir, "sock")
	listener, err := net.Listen("unix", socket)
	require.NoError(t, err)
	server := &http.Server{Handler: routes, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return place{host: r.Hub, agentSocket: socket, nomadURL: nomadURL, prefix: "none",
		env: append(noListeners(), noSelfCheck, "NETREAP_ROLE=node", "NETREAP_CNI_SOCKET="+filepath.Join(dir, "cni"), "NETREAP_POLICY_DIR="+filepath.Join(dir, "policies"))}
}

// nomadBytes runs an operator process for each node. One node is real, and runs the allocations.
func (r *rig) nomadBytes(t *testing.T) {
	sizes := []int{reps(20), reps(200)}
	var rows [2]row
	for i, size := range sizes {
		rows[i] = row{section: sectionNomad, measure: fmt.Sprintf("bytes from Nomad to %d nodes for one allocation's life (all but one simulated)", size), unit: "kB"}
	}
	r.reset(t)
	for _, c := range r.contenders() {
		m := r.startMeter(t, r.node.Port(lab.NomadPort))
		at := r.realNode()
		at.nomadURL, at.env = m.url, []string{noSelfCheck}
		operators := []operator{r.startAt(t, c, at)}
		for i, size := range sizes {
			for len(operators) < size {
				operators[len(operators)-1].awaitReady(t)
				for range min(10, size-len(operators)) {
					operators = append(operators, r.startAt(t, c, r.simulatedNode(t, m.url)))
				}
			}
			for _, o := range operators {
				o.awaitReady(t)
			}
			m.awaitSilence(t)
			for range reps(3) {
				before := m.sent.Load()
				r.oneLife(t, c)
				m.awaitSilence(t)
				*rows[i].column(c) = append(*rows[i].column(c), float64(m.sent.Load()-before)/1000)
			}
		}
		for _, o := range operators {
			o.stop()
		}
	}
	small, large := rows[0], rows[1]
	require.Positive(t, small.netreap.median(), "the labels did not come through the meter")
	large.goals = []goal{
		atMost(large.netreap.median()/small.netreap.median(), 1.1, "× that at 20"),
		atLeast(large.baseline.median()/large.netreap.median(), 100, "× fewer"),
	}
	results.add(t, small)
	results.add(t, large)
}

// awaitSilence lets the few bytes of an event stream's heartbeats pass for silence.
func (m *meter) awaitSilence(t *testing.T) {
	t.Helper()
	await(t, "silence from Nomad", 0, func() bool {
		before := m.sent.Load()
		time.Sleep(500 * time.Millisecond)
		return m.sent.Load()-before < 2000
	})
}

func (r *rig) oneLife(t *testing.T, c contender) {
	t.Helper()
	job := lab.Job{ID: fmt.Sprint("life-", r.next())}
	require.NoError(t, r.Submit(t.Context(), r.spec(job, c.network())))
	r.awaitLabelled(t, 2)
	_, err := r.Allocs(t.Context(), job)
	require.NoError(t, err)
	_, _, err = r.Nomad.Jobs().Deregister(job.ID, false, nil)
	require.NoError(t, err)
	await(t, "the allocation's end", 50*time.Millisecond, func() bool {
		stubs, _, err := r.Nomad.Jobs().Allocations(job.ID, false, nil)
		return err == nil && stubs[0].ClientStatus == "complete"
	})
	r.awaitLabelled(t, 1)
}

// nomadRead reads an allocation as the operator does, through the node's Nomad client.
func (r *rig) nomadRead(t *testing.T) {
	client, err := nomad.NewClientFor(&api.Config{Address: r.realNode().nomadURL, HttpClient: r.HTTPClient()}, "")
	require.NoError(t, err)
	cost := row{section: sectionNomad, measure: "the Nomad server's CPU time for one read of an allocation", unit: "ms"}
	const reads = 200
	for range reps(5) {
		before := cpuTime(t, r.NomadServer.Pid())
		for range reads {
			_, err := client.Allocation(t.Context(), r.target.ID)
			require.NoError(t, err)
		}
		cost.netreap.add((cpuTime(t, r.NomadServer.Pid()) - before) / reads)
	}
	results.add(t, cost)
}
