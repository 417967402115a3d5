package nomad

import (
	"context"
	"fmt"
	"net/url"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/netreap/netreap/pkg/workload"
)

// longestWait is the longest that Nomad holds a blocking query.
const longestWait = 5 * time.Minute

// Allocation is an allocation with the version of the job that it runs.
type Allocation struct {
	ID            string
	Name          string
	Namespace     string
	NodeID        string
	TaskGroup     string
	ClientStatus  string
	Job           workload.Job
	DesiredStatus string
	TaskStates    map[string]TaskState
	ModifyIndex   uint64

	NextAllocation     string
	AllocatedResources Resources
	NetworkStatus      NetworkStatus
}

// TaskState is what a client last reported of a task.
type TaskState struct {
	// State is "pending", "running" or "dead".
	State     string
	StartedAt time.Time   `json:",omitzero"`
	Events    []TaskEvent `json:",omitempty"`
}

// TaskEvent is one of a task's last few events.
type TaskEvent struct {
	Type, DisplayMessage string
	// Time is in Unix nanoseconds.
	Time int64 `json:",omitempty"`
}

// Subject names the allocation in a fault.
func (a Allocation) Subject() string {
	return fmt.Sprintf("allocation %.8s of job %q in namespace %q", a.ID, a.Job.ID, a.Namespace)
}

// Placement is what the allocation adds to its job's variables.
func (a Allocation) Placement() workload.Placement { return workload.Placement{ID: a.ID, Name: a.Name} }

// Services are those of its group and tasks.
func (a Allocation) Services() []workload.Service {
	all := a.Job.Services(a.TaskGroup, a.Placement())
	for i := range all {
		all[i] = all[i].WithPorts(a.AllocatedResources.Shared.Ports)
	}
	return all
}

// Ended says whether its client has reported that all its tasks stopped. An allocation is
// failed as soon as one task is, while others shut down and poststop tasks run. A lost
// allocation, or one that was told to stop, may still run too.
func (a Allocation) Ended() bool {
	for _, task := range a.TaskStates {
		if task.State != "dead" {
			return false
		}
	}
	return a.finished()
}

func (a Allocation) finished() bool {
	return a.ClientStatus == api.AllocClientStatusComplete || a.ClientStatus == api.AllocClientStatusFailed
}

// LabelsCanChange says whether Nomad could still update the allocation in place with other meta.
func (a Allocation) LabelsCanChange() bool { return a.CanChange() && a.Job.MetaCanMove(a.TaskGroup) }

// CanChange says whether Nomad could still update the allocation in place.
func (a Allocation) CanChange() bool {
	stopping := a.DesiredStatus == api.AllocDesiredStatusStop || a.DesiredStatus == api.AllocDesiredStatusEvict
	return !stopping && !a.finished()
}

// Allocation reads one allocation, in any namespace.
func (c *Client) Allocation(ctx context.Context, id string) (Allocation, error) {
	return c.readAllocation(ctx, id, api.QueryOptions{})
}

// AllocationAfter reads an allocation once its ModifyIndex is past index, or five minutes are over.
func (c *Client) AllocationAfter(ctx context.Context, id string, index uint64) (Allocation, error) {
	return c.readAllocation(ctx, id, api.QueryOptions{WaitIndex: index, WaitTime: longestWait})
}

func (c *Client) readAllocation(ctx context.Context, id string, options api.QueryOptions) (Allocation, error) {
	allocation, _, err := read[Allocation](ctx, c, "/v1/allocation/"+url.PathEscape(id), "alloc not found", options)
	return allocation, err
}
