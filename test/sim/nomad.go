package sim

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/workload"
)

// NodeID is the simulated node's ID in Nomad.
const NodeID = "00000000-0000-4000-8000-00000000beef"

// Nomad simulates a Nomad client's HTTP API, for one node.
type Nomad struct {
	mu          sync.Mutex
	allocations map[string]nomad.Allocation
	placed      int
	requests    []string
	failure     http.HandlerFunc
	index       uint64
	// changed is closed at the next change, for blocking queries.
	changed chan struct{}
}

// Place starts an allocation of the job's first group, and returns its ID.
func (n *Nomad) Place(job workload.Job) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.allocations == nil {
		n.allocations = map[string]nomad.Allocation{}
	}
	n.placed++
	id, group := fmt.Sprintf("00000000-0000-4000-8000-%012x", n.placed), job.TaskGroups[0].Name
	n.index++
	n.allocations[id] = nomad.Allocation{
		ID: id, Name: job.ID + "." + group + "[0]", Namespace: job.Namespace, NodeID: NodeID, TaskGroup: group, ClientStatus: "running", Job: job,
		DesiredStatus: "run", TaskStates: map[string]nomad.TaskState{"server": {State: "running"}}, ModifyIndex: n.index,
	}
	return id
}

// SetStatus changes an allocation's client status. With "", Nomad forgets the allocation.
func (n *Nomad) SetStatus(id, status string) {
	n.change(id, func(a *nomad.Allocation) {
		a.ClientStatus = status
		if status == "complete" || status == "failed" {
			a.TaskStates = map[string]nomad.TaskState{"server": {State: "dead"}}
		}
	})
}

// FailTask fails an allocation's main task, which starts a poststop task. SetStatus ends that.
func (n *Nomad) FailTask(id string) {
	n.change(id, func(a *nomad.Allocation) {
		a.ClientStatus = "failed"
		a.TaskStates = map[string]nomad.TaskState{"server": {State: "dead"}, "poststop": {State: "running"}}
	})
}

// UpdateInPlace gives an allocation a new version of its job.
func (n *Nomad) UpdateInPlace(id string, job workload.Job) {
	n.change(id, func(a *nomad.Allocation) { a.Job = job })
}

func (n *Nomad) change(id string, edit func(*nomad.Allocation)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	allocation := n.allocations[id]
	edit(&allocation)
	n.index++
	allocation.ModifyIndex = n.index
	n.allocations[id] = allocation
	if allocation.ClientStatus == "" {
		delete(n.allocations, id)
	}
	n.wake()
}

func (n *Nomad) wake() {
	if n.changed != nil {
		close(n.changed)
		n.changed = nil
	}
}

// block holds a blocking query for an allocation. It releases the lock while it waits.
func (n *Nomad) block(r *http.Request) {
	index, _ := strconv.ParseUint(r.FormValue("index"), 10, 64)
	wait, _ := time.ParseDuration(r.FormValue("wait"))
	ctx, cancel := context.WithTimeout(r.Context(), wait)
	defer cancel()
	for ctx.Err() == nil && n.failure == nil {
		if allocation, known := n.allocations[strings.TrimPrefix(r.URL.Path, "/v1/allocation/")]; !known || allocation.ModifyIndex > index {
			return
		}
		if n.changed == nil {
			n.changed = make(chan struct{})
		}
		changed := n.changed
		n.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		n.mu.Lock()
	}
}

// Fail answers every request with that error from now on. Code 0 ends that.
func (n *Nomad) Fail(code int, text string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.failure = nil
	n.wake()
	if code != 0 {
		n.failure = func(w http.ResponseWriter, _ *http.Request) { http.Error(w, text, code) }
	}
}

// Requests lists the paths that were asked for.
func (n *Nomad) Requests() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.requests
}

func (n *Nomad) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.requests = append(n.requests, r.URL.Path)
	n.block(r)
	if n.failure != nil {
		n.failure(w, r)
		return
	}
	w.Header().Set("X-Nomad-Index", "1")
	w.Header().Set("X-Nomad-LastContact", "0")
	answer := json.NewEncoder(w)
	id, isAllocation := strings.CutPrefix(r.URL.Path, "/v1/allocation/")
	switch allocation, known := n.allocations[id]; {
	case known:
		_ = answer.Encode(allocation)
	case isAllocation:
		http.Error(w, "alloc not found", http.StatusNotFound)
	case r.URL.Path == "/v1/regions":
		_ = answer.Encode([]string{"global"})
	case r.URL.Path == "/v1/agent/self":
		_ = answer.Encode(object{"stats": object{"client": object{"node_id": NodeID}}})
	case r.URL.Path == "/v1/node/"+NodeID:
		_ = answer.Encode(object{"ID": NodeID})
	case r.URL.Path == "/v1/node/"+NodeID+"/allocations":
		_ = answer.Encode(slices.Collect(maps.Values(n.allocations)))
	case strings.HasSuffix(r.URL.Path, "/allocations"):
		_ = answer.Encode([]object{})
	case strings.HasPrefix(r.URL.Path, "/v1/node/"):
		http.Error(w, "node not found", http.StatusNotFound)
	default:
		http.NotFound(w, r)
	}
}
