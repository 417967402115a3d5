//go:build bench

package bench

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	consul "github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/test/lab"
	"github.com/netreap/netreap/test/servers"
)

// electorate is a store in which operators with --role cluster elect leaders.
type electorate struct {
	settings store.Settings
	nomadURL string
	// tie writes the key witness under the lease that holds the key held.
	tie func(t *testing.T, held, witness string)
}

func TestFailover(t *testing.T) {
	nomad, etcd, hashi := servers.Nomad(t), servers.StartEtcd(t, servers.Options{}), servers.StartConsul(t, servers.Options{})
	stores := []electorate{
		{etcd.Settings, nomad.Address, func(t *testing.T, held, witness string) {
			found, err := etcd.Client.Get(t.Context(), held)
			require.NoError(t, err)
			_, err = etcd.Client.Put(t.Context(), witness, "", clientv3.WithLease(clientv3.LeaseID(found.Kvs[0].Lease)))
			require.NoError(t, err)
		}},
		{hashi.Settings, nomad.Address, func(t *testing.T, held, witness string) {
			found, _, err := hashi.Client.KV().Get(held, nil)
			require.NoError(t, err)
			tied, _, err := hashi.Client.KV().Acquire(&consul.KVPair{Key: witness, Session: found.Session}, nil)
			require.NoError(t, err)
			require.True(t, tied)
		}},
	}
	// Every repetition is a cluster of its own, so that the leases of the killed leaders run out side by side.
	var finish []func()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		for _, e := range stores {
			finish = append(finish, e.failovers(t, signal))
		}
	}
	for _, f := range finish {
		f()
	}
}

// failovers signals some leaders, and returns a function that waits for their successors and adds the row.
func (e electorate) failovers(t *testing.T, signal syscall.Signal) (finish func()) {
	name := map[syscall.Signal]string{syscall.SIGTERM: "SIGTERM", syscall.SIGKILL: "SIGKILL"}[signal]
	kv := servers.Open(t, e.settings)
	type failover struct {
		leader      *os.Process
		signalled   time.Time
		ended, next <-chan time.Time
	}
	all := make([]failover, reps(5))
	for i := range all {
		cluster := keys.Cluster(fmt.Sprintf("signal%d-%d", signal, i))
		leader := e.start(t, cluster)
		var first store.Entry
		await(t, "a leader", 10*time.Millisecond, func() bool {
			first, _ = kv.Get(t.Context(), cluster.LeaderReport()) // It is absent at first.
			return first.Revision != 0
		})
		witness := "witness/" + string(cluster)
		e.tie(t, first.Key, witness)
		e.start(t, cluster)
		all[i] = failover{leader: leader,
			ended: when(t, kv, witness, func(u store.Update) bool { return len(u.Entries) == 0 }),
			next: when(t, kv, first.Key, func(u store.Update) bool {
				return slices.ContainsFunc(u.Entries, func(now store.Entry) bool { return since(now).After(since(first)) })
			}),
		}
	}
	time.Sleep(time.Second) // The last candidate joins the queue.
	for i := range all {
		all[i].signalled = time.Now()
		require.NoError(t, all[i].leader.Signal(signal))
		time.Sleep(200 * time.Millisecond)
	}
	return func() {
		r := row{section: sectionFailover, measure: fmt.Sprintf("%s: %s to the next leader's first write", e.settings.Kind, name), unit: "ms"}
		var excess samples
		for _, f := range all {
			ended, next := receive(t, f.ended), receive(t, f.next)
			r.floor.add(ended.Sub(f.signalled))
			r.netreap.add(next.Sub(f.signalled))
			excess.add(next.Sub(ended))
		}
		r.goals = []goal{atMost(slices.Max(r.netreap), 1000, " ms at worst")}
		if signal == syscall.SIGKILL {
			r.goals = []goal{atMost(slices.Max(excess), 1000, " ms over the floor at worst")}
		}
		results.add(t, r)
	}
}

func (e electorate) start(t *testing.T, cluster keys.Cluster) *os.Process {
	options, err := json.Marshal(e.settings.Options)
	require.NoError(t, err)
	cmd := exec.Command(netreap().binary, "--role=cluster", "--cluster-name="+string(cluster), "--kvstore="+e.settings.Kind, "--kvstore-opts="+string(options))
	cmd.Env = append(noListeners(), "NOMAD_ADDR="+e.nomadURL)
	return startProcess(t, cmd)
}

// startProcess runs cmd until the test ends.
func startProcess(t *testing.T, cmd *exec.Cmd) *os.Process {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	return cmd.Process
}

// since is when the leader that wrote a report was elected.
func since(entry store.Entry) time.Time {
	var leader report.Leader
	_ = json.Unmarshal(entry.Value, &leader) // What is no report is from no time.
	return leader.Since
}

// when gives the time of the first update of a key that is wanted.
func when(t *testing.T, kv store.Store, key string, wanted func(store.Update) bool) <-chan time.Time {
	at := make(chan time.Time, 1)
	note := sync.OnceFunc(func() { at <- time.Now() })
	go func() {
		// A watch that fails shows as a time that never comes.
		_ = kv.Watch(t.Context(), key, func(u store.Update) {
			if wanted(u) {
				note()
			}
		})
	}()
	return at
}

func receive(t *testing.T, from <-chan time.Time) (at time.Time) {
	t.Helper()
	select {
	case at = <-from:
	case <-time.After(lab.Patience):
		require.FailNow(t, "the store never reported the change")
	}
	return at
}
