//go:build bench

package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os/exec"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/ledger"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/store/connect"
	"github.com/netreap/netreap/pkg/version"
	"github.com/netreap/netreap/test/tools"
)

const (
	fleetSize = 1000
	leaseTTL  = 15 * time.Second
	// agentDelay stands for the agent's work between a change and the node's report of it.
	agentDelay = 50 * time.Millisecond
)

// fleet is many clients of one etcd, which is a process of its own.
type fleet struct {
	url    string
	pid    int
	client *clientv3.Client
	// heard gets the time at which each client learns of each change.
	heard chan time.Time
	// reports counts the writes of status keys, and reportSize is the bytes of the last.
	reports, reportSize atomic.Int64
	lostLeases          atomic.Int64
}

func freeURL(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, listener.Close())
	return "http://" + listener.Addr().String()
}

func newFleet(t *testing.T) *fleet {
	binary, err := tools.Find("etcd")
	require.NoError(t, err)
	f, peer := &fleet{url: freeURL(t), heard: make(chan time.Time, fleetSize)}, freeURL(t)
	f.pid = startProcess(t, exec.Command(binary, "--data-dir="+t.TempDir(), "--listen-client-urls="+f.url, "--advertise-client-urls="+f.url,
		"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer)).Pid
	f.client = f.connect(t)
	return f
}

func (f *fleet) connect(t *testing.T) *clientv3.Client {
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{f.url}, Logger: zap.NewNop()})
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func TestThousandOperators(t *testing.T) {
	fanOut := row{section: sectionEtcd, measure: "1,000 simulated operators on one etcd: change to the last", unit: "ms"}
	perChange := row{section: sectionEtcd, measure: "etcd's CPU time for one such change, status writes included", unit: "ms"}
	atRest := row{section: sectionEtcd, measure: "etcd's CPU time for them at rest, a second", unit: "ms"}
	memory := row{section: sectionEtcd, measure: "etcd's own memory with them", unit: "MiB"}
	measure := func(t *testing.T, f *fleet, reportsEach int64, column func(*row) *samples) {
		// Leases are renewed, and quiet watches checked, about every 5 s.
		const period = 15
		idle := cpuTime(t, f.pid)
		time.Sleep(period * time.Second)
		column(&atRest).add((cpuTime(t, f.pid) - idle) / period)
		*column(&memory) = samples{ownMemory(t, f.pid)}
		// Real clients do not share a heap, so this one is collected only between changes.
		defer debug.SetGCPercent(debug.SetGCPercent(-1))
		for i := range reps(100) {
			if i%10 == 0 {
				runtime.GC()
			}
			before, reports := cpuTime(t, f.pid), f.reports.Load()
			column(&fanOut).add(f.change(t, i))
			await(t, "the reports", 5*time.Millisecond, func() bool { return f.reports.Load() == reports+reportsEach })
			time.Sleep(changeGap)
			column(&perChange).add(cpuTime(t, f.pid) - before)
		}
	}
	t.Run("BareWatches", func(t *testing.T) {
		f := newFleet(t)
		for range reps(fleetSize) {
			f.addBareWatch(t)
		}
		measure(t, f, 0, func(r *row) *samples { return &r.floor })
	})
	var size samples
	t.Run("Operators", func(t *testing.T) {
		f := newFleet(t)
		_, err := f.client.Get(t.Context(), "ready")
		require.NoError(t, err)
		for i := range reps(fleetSize) {
			f.addOperator(t, fmt.Sprintf("node-%04d", i))
		}
		await(t, "the first reports", 10*time.Millisecond, func() bool { return f.reports.Load() == int64(reps(fleetSize)) })
		measure(t, f, int64(reps(fleetSize)), func(r *row) *samples { return &r.netreap })
		if lost := f.lostLeases.Load(); lost > 0 {
			fanOut.measure += fmt.Sprintf(" (%d leases ran out and were replaced)", lost)
		}
		size = samples{float64(f.reportSize.Load())}
	})
	if fanOut.floor == nil || fanOut.netreap == nil {
		return
	}
	tail := row{section: sectionEtcd, measure: "the same, p99", unit: "ms", netreap: fanOut.netreap.p99(), floor: fanOut.floor.p99()}
	tail.goals = []goal{nearFloor(tail.netreap, tail.floor, 1.5)}
	atRest.goals = []goal{nearFloor(atRest.netreap, atRest.floor, 5)}
	for _, r := range []row{fanOut, tail, perChange, atRest, memory, {section: sectionEtcd, measure: "one status key and its value", unit: "bytes", netreap: size}} {
		results.add(t, r)
	}
}

// change is the time from the start of a write until the last client has it.
func (f *fleet) change(t *testing.T, i int) time.Duration {
	start := time.Now()
	_, err := f.client.Put(t.Context(), policyKey("changing"), betweenJobs(i, 8080))
	require.NoError(t, err)
	var last time.Duration
	for range reps(fleetSize) {
		last = max(last, receive(t, f.heard).Sub(start))
	}
	return last
}

func (f *fleet) addBareWatch(t *testing.T) {
	watch := f.connect(t).Watch(t.Context(), policyKey(""), clientv3.WithPrefix(), clientv3.WithCreatedNotify())
	require.True(t, (<-watch).Created)
	go func() {
		for range watch {
			f.heard <- time.Now()
		}
	}()
}

// addOperator asks of etcd what an operator with --role node does, through the
// same packages: a connection, a watch for each source, a lease, and a report after each change.
func (f *fleet) addOperator(t *testing.T, name string) {
	kv, err := connect.Open(slog.New(slog.DiscardHandler), store.Settings{Kind: "etcd", Options: map[string]string{"etcd.address": f.url}})
	require.NoError(t, err)
	lease, err := kv.NewLease(t.Context(), leaseTTL)
	require.NoError(t, err)
	sources := []ledger.Source{ledger.PrefixSource(keys.Policies), ledger.KeySource(keys.SinglePolicy)}
	policies := ledger.New(policy.Newest(), sources, nil)
	var mu sync.Mutex
	take := func(ctx context.Context, source string, update store.Update) error {
		if !update.Full {
			f.heard <- time.Now()
			time.Sleep(agentDelay + report.Delay())
		}
		mu.Lock()
		defer mu.Unlock()
		if policies.Apply(source, update); !policies.Complete() {
			return nil
		}
		key := keys.Cluster("default").Reports() + name
		value, err := json.Marshal(report.Node{Name: name, NomadID: "00000000-0000-4000-8000-000000000000", Version: version.String(),
			Agent: "1.20.5", Delivery: "directory", Sources: policies.Settled(), Policies: policies.Len()})
		if err != nil {
			return err
		}
		defer f.reports.Add(1)
		f.reportSize.Store(int64(len(key) + len(value)))
		if err := lease.Put(ctx, key, value); !errors.Is(err, store.ErrLeaseLost) {
			return err
		}
		f.lostLeases.Add(1)
		if lease, err = kv.NewLease(ctx, leaseTTL); err != nil {
			return err
		}
		return lease.Put(ctx, key, value)
	}
	var watches sync.WaitGroup
	t.Cleanup(func() {
		watches.Wait()
		kv.Close()
	})
	for _, source := range sources {
		watches.Go(func() {
			err := kv.Watch(t.Context(), source.Prefix, func(u store.Update) { assert.NoError(t, take(t.Context(), source.Name, u)) })
			assert.ErrorIs(t, err, context.Canceled)
		})
	}
}
