//go:build bench

package bench

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/netreap/netreap/pkg/identities"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/test/servers"
)

const (
	workloadCount = 1700
	// namespaceWide lets the workloads of a namespace reach each other on one port.
	namespaceWide = `[{"endpointSelector":{"matchLabels":{"netreap:nomad.namespace":"shop"}},
		"ingress":[{"fromEndpoints":[{"matchLabels":{"netreap:nomad.namespace":"shop"}}],"toPorts":[{"ports":[{"port":"443","protocol":"TCP"}]}]}]}]`
)

// TestQuestions measures the commands that only read. It needs no agent.
func TestQuestions(t *testing.T) {
	t.Run("Diff", func(t *testing.T) { tenTimesWorkloads(t, "`policy diff`", (*site).timeDiff) })
	t.Run("Map", func(t *testing.T) { tenTimesWorkloads(t, "the page's map", (*site).timeMap) })
	t.Run("Explain", explainMemory)
}

// putWorkloads writes what agents would for running jobs named service-0 and so on, and returns what takes them away again.
func putWorkloads(t *testing.T, etcd *clientv3.Client, count int) (undo []clientv3.Op) {
	t.Helper()
	var ops []clientv3.Op
	for i := range count {
		number, labels := fmt.Sprint(30000+i), fmt.Sprintf("netreap:nomad.job_id=service-%d;netreap:nomad.namespace=shop;netreap:nomad.task_group_id=main;", i)
		identity, claim := identities.Prefix+"id/"+number, identities.Prefix+"value/"+labels+"/192.0.2.1"
		ops = append(ops, clientv3.OpPut(identity, labels), clientv3.OpPut(claim, number))
		undo = append(undo, clientv3.OpDelete(identity), clientv3.OpDelete(claim))
	}
	commit(t, etcd, ops)
	return undo
}

func commit(t *testing.T, etcd *clientv3.Client, ops []clientv3.Op) {
	t.Helper()
	for batch := range slices.Chunk(ops, 125) {
		_, err := etcd.Txn(t.Context()).Then(batch...).Commit()
		require.NoError(t, err)
	}
}

// site is an etcd that holds running workloads.
type site struct {
	etcd *servers.EtcdServer
	// flags tell netreap where it is.
	flags []string
}

// newSite gives each of the first workloads a policy of its own, which lets the next one in.
func newSite(t *testing.T, workloads, policies int) *site {
	s := &site{etcd: servers.StartEtcd(t, servers.Options{})}
	options, err := json.Marshal(s.etcd.Settings.Options)
	require.NoError(t, err)
	s.flags = []string{"--kvstore=etcd", "--kvstore-opts=" + string(options)}
	putWorkloads(t, s.etcd.Client, workloads)
	var ops []clientv3.Op
	for i := range policies {
		ops = append(ops, clientv3.OpPut(policyKey(fmt.Sprint("policy-", i)), strings.Replace(betweenJobs(i, 8080), fmt.Sprint("client-", i), fmt.Sprint("service-", i+1), 1)))
	}
	commit(t, s.etcd.Client, ops)
	return s
}

// tenTimesWorkloads adds the rows of one question. The release answers it only once, since it takes long.
func tenTimesWorkloads(t *testing.T, what string, ask func(s *site, t *testing.T, c contender, times int) samples) {
	on := func(c contender, workloads, policies, times int) (took samples) {
		t.Run(fmt.Sprint(workloads), func(t *testing.T) { took = ask(newSite(t, reps(workloads), policies), t, c, times) })
		require.NotEmpty(t, took)
		return took
	}
	tenth, middle, tenfold := on(netreap(), workloadCount/10, 0, 5), on(netreap(), workloadCount, 0, 5), on(netreap(), 10*workloadCount, 0, 5)
	apart := on(netreap(), workloadCount, reps(workloadCount), 5)
	results.add(t, row{section: sectionQuestions, measure: what + " with 1,700 workloads and one namespace-wide rule", unit: "ms",
		netreap: middle, baseline: on(released(t), workloadCount, 0, 1),
		goals: []goal{atMost(middle.median(), 2000, " ms"), atMost(middle.median()/tenth.median(), 15, "× that with 170")}})
	results.add(t, row{section: sectionQuestions, measure: "the same with 17,000 workloads", unit: "ms", netreap: tenfold,
		goals: []goal{atMost(tenfold.median()/middle.median(), 15, "× that with 1,700")}})
	results.add(t, row{section: sectionQuestions, measure: "the same with 1,700 workloads that each have a policy of their own too", unit: "ms", netreap: apart,
		goals: []goal{atMost(apart.median(), 2000, " ms")}})
}

func writePolicy(t *testing.T, text string) (path string) {
	path = filepath.Join(t.TempDir(), "wide.json")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func (s *site) timeDiff(t *testing.T, c contender, times int) (took samples) {
	file := writePolicy(t, namespaceWide)
	for range times {
		start := time.Now()
		out, _ := exec.Command(c.binary, append([]string{"policy", "diff", file}, s.flags...)...).CombinedOutput() // A difference is status 1.
		took.add(time.Since(start))
		require.Contains(t, string(out), "more pairs")
	}
	return took
}

func (s *site) timeMap(t *testing.T, c contender, times int) (took samples) {
	commit(t, s.etcd.Client, []clientv3.Op{clientv3.OpPut(policyKey("wide"), namespaceWide)})
	free, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, free.Close())
	cmd := exec.Command(c.binary, append(s.flags, "--role=cluster", "--api-address="+free.Addr().String())...)
	cmd.Env = []string{"NETREAP_METRICS_ADDRESS=off", "NOMAD_ADDR=" + servers.Nomad(t).Address}
	operator := startProcess(t, cmd)
	kv := servers.Open(t, s.etcd.Settings)
	await(t, "a leader", 50*time.Millisecond, func() bool {
		_, err := kv.Get(t.Context(), keys.Cluster("default").LeaderReport())
		return err == nil
	})
	for range times {
		awaitIdle(t, operator.Pid)
		start := time.Now()
		answer := fetch(t, http.DefaultClient, "http://"+free.Addr().String()+c.mapPath())
		took.add(time.Since(start))
		require.Contains(t, string(answer), "443/tcp")
	}
	return took
}

func fetch(t *testing.T, client *http.Client, url string) []byte {
	t.Helper()
	response, err := client.Get(url)
	require.NoError(t, err)
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, response.StatusCode, "%.200s", body)
	return body
}

// explainMemory asks about one address and one port of a rule that has many of both.
func explainMemory(t *testing.T) {
	peak := func(c contender, peers, ports int) samples {
		var cidrs, numbers []string
		for i := range peers {
			cidrs = append(cidrs, fmt.Sprintf(`"198.18.%d.%d/32"`, i/256, i%256))
		}
		for i := range ports {
			numbers = append(numbers, fmt.Sprintf(`{"port":"%d","protocol":"TCP"}`, 1000+i))
		}
		var lists []string
		for list := range slices.Chunk(numbers, 40) {
			lists = append(lists, `{"ports":[`+strings.Join(list, ",")+`]}`)
		}
		file := writePolicy(t, fmt.Sprintf(`[{"endpointSelector":%s,"egress":[{"toCIDR":[%s],"toPorts":[%s]}]}]`,
			jobSelector("web"), strings.Join(cidrs, ","), strings.Join(lists, ",")))
		return samples{peakOfCommand(t, exec.Command(c.binary, "explain", "-f", file, "--from", "shop/web", "--to", "198.18.0.1", "--port", "1000"))}
	}
	small := row{section: sectionQuestions, measure: "peak own memory of `explain -f` under a rule of 450 CIDRs and 40 ports", unit: "MiB"}
	large := row{section: sectionQuestions, measure: "the same with ten times the CIDRs and ten times the ports", unit: "MiB"}
	for _, c := range []contender{netreap(), released(t)} {
		*small.column(c), *large.column(c) = peak(c, reps(450), 40), peak(c, reps(4500), 400)
	}
	large.goals = []goal{atMost(large.netreap.median()/small.netreap.median(), 10, "× that")}
	results.add(t, small)
	results.add(t, large)
}

// peakOfCommand runs a command that must succeed, and returns the greatest of frequent readings of its own memory, in MiB.
func peakOfCommand(t *testing.T, cmd *exec.Cmd) (peak float64) {
	t.Helper()
	var out strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &out
	require.NoError(t, cmd.Start())
	ended := make(chan error)
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case err := <-ended:
			require.NoError(t, err, out.String())
			return peak
		case <-time.After(time.Millisecond):
			now, _ := statusField(cmd.Process.Pid, "RssAnon") // It may just have ended.
			peak = max(peak, now)
		}
	}
}

// mapPath is where its page gets the matrix.
func (c contender) mapPath() string {
	if c.isBaseline {
		return "/v1/map"
	}
	return "/v1/access"
}
