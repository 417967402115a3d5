package sim

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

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
	n.allocations[id] = nomad.Allocation{
		ID: id, Name: job.ID + "." + group + "[0]", Namespace: job.Namespace, NodeID: NodeID, TaskGroup: group, ClientStatus: "running", Job: job,
	}
	return id
}

// SetStatus changes an allocation's client status. With "", Nomad forgets the allocation.
func (n *Nomad) SetStatus(id, status string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	allocation := n.allocations[id]
	allocation.ClientStatus = status
	n.allocations[id] = allocation
	if status == "" {
		delete(n.allocations, id)
	}
}

// Fail answers every request with that error from now on. Code 0 ends that.
func (n *Nomad) Fail(code int, text string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.failure = nil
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
