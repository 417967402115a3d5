package policy

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/workload"
)

// expectedFor is how long labels that were given count without an endpoint that shows them.
const expectedFor = 20 * time.Second

// workloads are those on this node, whose policy maps are counted.
type workloads struct {
	mu sync.Mutex
	// endpoints are Nomad's, as the agent listed them at seen.
	endpoints []agent.Endpoint
	seen      time.Time
	// failing has, by endpoint, its first failure since it was last ready.
	failing map[uint16]time.Time
	// expected are the labels that were given, by allocation.
	expected map[string]expected
}

type expected struct {
	labels []string
	since  time.Time
}

// Admit must be called before an allocation gets its labels. It waits until the agent has the rules that depend on the allocation.
// If its rules would not fit in its policy map, it also waits for the rule that isolates it. Without that rule the
// agent could not build the endpoint, and Nomad would start no other allocation meanwhile.
func (p *Policies) Admit(ctx context.Context, allocationID string, labels []string) error {
	p.workloads.expect(allocationID, labels)
	if err := p.admitOwn(ctx, labelled{allocationID, labels}); err != nil {
		return err
	}
	for {
		g, restarted, err := p.maps.Await(ctx)
		if err != nil {
			return err
		}
		if p.workloads.known() && !g.review(ctx).Has(labels) {
			return nil
		}
		held, _, changed := g.delivered.Get()
		if held.Has(labels) {
			_, err := held.loaded(ctx)
			return err
		}
		select {
		case <-changed:
		case <-restarted:
		case <-ctx.Done():
			return errors.New("its rules may not fit in its policy map, and the agent does not have the rule that isolates it yet")
		}
	}
}

// listEndpoints asks the agent for its endpoints, and says whether it answered.
// The first step needs that, because it comes before the first read-back.
func (p *Policies) listEndpoints(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, mapsPatience)
	defer cancel()
	asked := time.Now()
	endpoints, err := p.Client.RestoredEndpoints(ctx)
	if err == nil {
		p.workloads.see(asked, endpoints)
	}
	return err == nil
}

func (w *workloads) expect(allocationID string, labels []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.expected == nil {
		w.expected = map[string]expected{}
	}
	w.expected[allocationID] = expected{labels, time.Now()}
}

// see takes the endpoints that the agent listed when it was asked at that time.
func (w *workloads) see(at time.Time, endpoints []agent.Endpoint) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if at.Before(w.seen) {
		return
	}
	if agent.Restoring(endpoints) {
		endpoints = slices.Concat(endpoints, slices.DeleteFunc(slices.Clone(w.endpoints), func(old agent.Endpoint) bool {
			return slices.ContainsFunc(endpoints, func(e agent.Endpoint) bool { return e.ID == old.ID })
		}))
	}
	before := w.failing
	w.seen, w.endpoints, w.failing = at, nil, map[uint16]time.Time{}
	for _, e := range endpoints {
		if !workload.IsAllocationID(e.ContainerID) || e.Leaving() || len(e.Labels) == 0 || workload.Foreign(e.Labels) {
			continue
		}
		w.endpoints = append(w.endpoints, e)
		// An endpoint regenerates between two failures, so only the state ready ends a run of them.
		if since, failed := before[e.ID]; failed && e.State != agent.StateReady {
			w.failing[e.ID] = since
		} else if e.State == agent.StateFailed {
			w.failing[e.ID] = at
		}
		if given, awaited := w.expected[e.ContainerID]; awaited && workload.Matches(given.labels, e.Labels, e.Ignored) {
			delete(w.expected, e.ContainerID)
		}
	}
	maps.DeleteFunc(w.expected, func(_ string, e expected) bool { return at.Sub(e.since) > expectedFor })
}

func (w *workloads) known() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return !w.seen.IsZero()
}

// labels returns the labels of each endpoint, and those that were given and that no endpoint shows yet.
func (w *workloads) labels() (running, expected [][]string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, e := range w.endpoints {
		running = append(running, e.Labels)
	}
	for _, id := range slices.Sorted(maps.Keys(w.expected)) {
		expected = append(expected, w.expected[id].labels)
	}
	return running, expected
}

type labelled struct {
	allocation string
	labels     []string
}

// running lists the endpoints that have labels.
func (w *workloads) running() (all []labelled) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, e := range w.endpoints {
		if !slices.Contains(e.Labels, workload.LabelInit) {
			all = append(all, labelled{e.ContainerID, e.Labels})
		}
	}
	return all
}

// byAllocation lists the running and the expected workloads. An allocation that is being relabelled is there twice.
func (w *workloads) byAllocation() []labelled {
	all := w.running()
	w.mu.Lock()
	defer w.mu.Unlock()
	for id, given := range w.expected {
		all = append(all, labelled{id, given.labels})
	}
	return all
}

// failingFor lists all endpoints, and marks those that were last seen failed and had not been ready for that long.
func (w *workloads) failingFor(d time.Duration) (all []agent.Endpoint, failing map[uint16]bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	failing = map[uint16]bool{}
	for _, e := range w.endpoints {
		failing[e.ID] = e.State == agent.StateFailed && w.seen.Sub(w.failing[e.ID]) >= d
	}
	return w.endpoints, failing
}
