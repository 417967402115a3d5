//go:build bench

package bench

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/netreap/netreap/pkg/service"
	"github.com/netreap/netreap/pkg/service/publish"
	"github.com/netreap/netreap/test/lab"
)

// sightings are when each allocation first and last answered a new connection on one way, since the last reset.
type sightings struct {
	mu          sync.Mutex
	first, last map[string]time.Time
}

func (s *sightings) reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.first, s.last = map[string]time.Time{}, map[string]time.Time{}
}

func (s *sightings) of(id string) (first, last time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.first[id], s.last[id]
}

// watch connects every 5 ms until the test ends.
func (r *serviceRig) watch(t *testing.T, address string) *sightings {
	s := &sightings{}
	s.reset()
	var done sync.WaitGroup
	t.Cleanup(done.Wait)
	done.Go(func() {
		for ; t.Context().Err() == nil; time.Sleep(5 * time.Millisecond) {
			began := time.Now()
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			conn, err := r.caller.Netns().DialContext(ctx, "tcp", address)
			if cancel(); err != nil {
				continue
			}
			// A connection that fails shows as an answer from nobody.
			_ = conn.SetDeadline(began.Add(200 * time.Millisecond))
			_, _ = io.WriteString(conn, "GET /who\r\n")
			reply, _ := io.ReadAll(conn)
			_ = conn.Close()
			_, who, _ := strings.Cut(string(reply), "\r\n\r\n")
			s.mu.Lock()
			if s.last[who] = began; s.first[who].IsZero() {
				s.first[who] = began
			}
			s.mu.Unlock()
		}
	})
	return s
}

// follows times each change on all ways at once.
func (r *serviceRig) follows(t *testing.T) {
	const delay = 5 * time.Second
	ctx := t.Context()
	job := lab.Job{ID: "web", Service: "web", Groups: []lab.Group{{Name: "main", Count: 2, Node: r.Nodes[1]}}}
	spec := r.Spec(job)
	spec.TaskGroups[0].ShutdownDelay = new(delay)
	spec.TaskGroups[0].Services[0].Checks = []nomad.ServiceCheck{{Type: "http", Path: "/health?note", AddressMode: "alloc", Interval: time.Second, Timeout: time.Second}}
	require.NoError(t, r.Submit(ctx, spec))
	defer func() { require.NoError(t, r.StopJob(ctx, job)) }()
	ways := []*sightings{
		r.watch(t, netip.AddrPortFrom(r.addressOf(t, "web"), lab.Ports[0]).String()),
		r.watch(t, fmt.Sprint("127.0.0.1:", proxyWeb)), r.watch(t, fmt.Sprint("127.0.0.1:", proxyWebEager)),
	}
	// awaitAll waits until, on every way, the allocation has answered within the last 300 ms, or has not.
	awaitAll := func(id string, answers bool) {
		await(t, "the traffic to follow", 10*time.Millisecond, func() bool {
			for _, way := range ways {
				if _, last := way.of(id); time.Since(last) < 300*time.Millisecond != answers {
					return false
				}
			}
			return true
		})
	}
	var afterCheck samples
	var afterRecovery, afterStop [3]samples
	for range reps(20) {
		webs, err := r.Allocs(ctx, job)
		require.NoError(t, err)
		one := webs[0]
		awaitAll(webs[1].ID, true)
		awaitAll(one.ID, true)
		require.NoError(t, os.WriteFile(one.File("sick"), nil, 0o644))
		awaitAll(one.ID, false)
		// The recovery must not fall at one point of any check's interval.
		time.Sleep(rand.N(time.Second))
		for _, way := range ways {
			way.reset()
		}
		require.NoError(t, os.Remove(one.File("passed")))
		recovered := time.Now()
		require.NoError(t, os.Remove(one.File("sick")))
		awaitAll(one.ID, true)
		passed, err := os.Stat(one.File("passed"))
		require.NoError(t, err)
		for i, way := range ways {
			first, _ := way.of(one.ID)
			if afterRecovery[i].add(first.Sub(recovered)); i == 0 {
				afterCheck.add(first.Sub(passed.ModTime()))
			}
		}

		told := time.Now()
		_, err = r.Nomad.Allocations().Stop(&nomad.Allocation{ID: one.ID}, nil)
		require.NoError(t, err)
		time.Sleep(delay)
		for i, way := range ways {
			_, last := way.of(one.ID)
			afterStop[i].add(last.Sub(told))
		}
	}
	sooner := func(ours, theirs samples) goal { return atMost(ours.median()/theirs.median(), 1, "× HAProxy") }
	results.add(t, row{sectionServices, "an instance passes Nomad's check, until another node's first connection to it", "ms", afterCheck, nil, nil, []goal{atMost(afterCheck.median(), 500, " ms")}})
	results.add(t, row{sectionServices, "the same from its recovery, with a check each second, and HAProxy's default `rise 2`", "ms", afterRecovery[0], nil, afterRecovery[1], []goal{sooner(afterRecovery[0], afterRecovery[1])}})
	results.add(t, row{sectionServices, "the same with `rise 1`", "ms", afterRecovery[0], nil, afterRecovery[2], []goal{sooner(afterRecovery[0], afterRecovery[2])}})
	results.add(t, row{sectionServices, "`nomad alloc stop`, until another node's last new connection to it", "ms", afterStop[0], nil, afterStop[1], []goal{
		atMost(afterStop[0].median(), 500, " ms"), sooner(afterStop[0], afterStop[1]),
	}})
}

// simulated is the key and the value of a service with five instances, of which one is healthy or not.
func simulated(number int, healthy bool) clientv3.Op {
	name := service.Name{Namespace: "default", Service: fmt.Sprint("simulated-", number)}
	instances := make([]service.Instance, 5)
	for i := range instances {
		instances[i] = service.Instance{
			Allocation: fmt.Sprintf("%08x-0000-0000-0000-%012x", number, i), Job: name.Service, Group: "main", Node: "simulated", Spelling: name.Service,
			Address: netip.AddrFrom4([4]byte{10, byte(78 + i), byte(number >> 8), byte(number)}), Port: 8080, Workload: true, Health: service.Healthy, Why: "its checks pass",
		}
	}
	if !healthy {
		instances[0].Health = service.Failing
	}
	return clientv3.OpPut(service.Keys("default").Instances(name)+"simulated", string(publish.Encode(instances)))
}

// cost has the caller's node use 20 services, among more and more that change ten times a second.
func (r *serviceRig) cost(t *testing.T) {
	const used = 20
	node := r.caller.Node
	operator, err := node.OperatorPid()
	require.NoError(t, err)
	random, sick := rand.New(rand.NewPCG(1, 2)), map[int]bool{}
	// share changes one of the first services ten times a second, or none of 0.
	share := func(among int) (percent samples) {
		for range 3 {
			cpu := func() time.Duration { return cpuTime(t, operator) + cpuTime(t, node.Agent.Pid()) }
			start, before, tick := time.Now(), cpu(), time.NewTicker(100*time.Millisecond)
			for range reps(200) {
				if <-tick.C; among > 0 {
					number := random.IntN(among)
					sick[number] = !sick[number]
					commit(t, r.Etcd, []clientv3.Op{simulated(number, !sick[number])})
				}
			}
			tick.Stop()
			percent = append(percent, 100*float64(cpu()-before)/float64(time.Since(start)))
		}
		return percent
	}
	existing := 0
	grow := func(count int) {
		var ops []clientv3.Op
		for ; existing < count; existing++ {
			ops = append(ops, simulated(existing, true))
		}
		commit(t, r.Etcd, ops)
		await(t, "the addresses", 200*time.Millisecond, func() bool {
			found, err := r.Etcd.Get(t.Context(), service.Keys("default").Addresses()+"default/simulated-", clientv3.WithPrefix(), clientv3.WithCountOnly())
			return err == nil && int(found.Count) == count
		})
	}
	grow(200)
	var first samples
	for number := range used {
		start := time.Now()
		r.addressOf(t, fmt.Sprint("simulated-", number))
		first.add(time.Since(start))
		time.Sleep(100 * time.Millisecond)
	}
	rest, few := share(0), share(200)
	grow(2000)
	many := share(2000)
	results.add(t, row{sectionServices, "agent and operator on a node that uses 20 of 2,000 simulated services, with 10 changes a second", "% of a core", many, rest, nil, []goal{
		atMost(many.median(), 5, "%"), atMost(many.median()/few.median(), 1.1, "× that of 200"),
	}})
	results.add(t, row{section: sectionServices, measure: "the same with 200", unit: "% of a core", netreap: few})
	results.add(t, row{section: sectionServices, measure: "the same if every change is to one of its 20", unit: "% of a core", netreap: share(used)})
	results.add(t, row{section: sectionServices, measure: "a node's first look-up of a service, which waits for the agent", unit: "ms", netreap: first})
}
