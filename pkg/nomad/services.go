package nomad

import (
	"context"
	"net/url"

	"github.com/hashicorp/nomad/api"
)

// NodeAllocationsAfter is NodeAllocations once one of them has changed since index, with the next index.
func (c *Client) NodeAllocationsAfter(ctx context.Context, nodeID string, index uint64) ([]Allocation, uint64, error) {
	return read[[]Allocation](ctx, c, "/v1/node/"+url.PathEscape(nodeID)+"/allocations", "", blockAfter(index))
}

// AllocationsIn is NodeAllocations for a node of any region. An empty region is this client's own.
func (c *Client) AllocationsIn(ctx context.Context, region, nodeID string) ([]Allocation, error) {
	list, _, err := read[[]Allocation](ctx, c, "/v1/node/"+url.PathEscape(nodeID)+"/allocations", "", api.QueryOptions{Region: region})
	return list, err
}

// AllocationIn is Allocation in any region.
func (c *Client) AllocationIn(ctx context.Context, region, id string) (Allocation, error) {
	return c.readAllocation(ctx, id, api.QueryOptions{Region: region})
}

// DownNodes has the IDs of the nodes of a region that are down or disconnected.
func (c *Client) DownNodes(ctx context.Context, region string) (map[string]bool, error) {
	nodes, _, err := read[[]struct{ ID, Status string }](ctx, c, "/v1/nodes", "", api.QueryOptions{Region: region, Filter: `Status != "ready"`})
	down := map[string]bool{}
	for _, node := range nodes {
		if node.Status == api.NodeStatusDown || node.Status == api.NodeStatusDisconnected {
			down[node.ID] = true
		}
	}
	return down, err
}

// CheckResult is the last outcome of a check of the provider nomad.
type CheckResult struct {
	// Task is empty for a group's service.
	Check, Service, Task string
	// Status is "success", "failure" or "pending".
	Status string
	// Timestamp is when it ran, in Unix seconds.
	Timestamp int64
}

// Checks asks an allocation's client for the results of its checks, by their IDs. Nomad has no blocking query for them.
func (c *Client) Checks(ctx context.Context, a Allocation) (map[string]CheckResult, error) {
	results, _, err := read[map[string]CheckResult](ctx, c, "/v1/client/allocation/"+url.PathEscape(a.ID)+"/checks", "", api.QueryOptions{Namespace: a.Namespace})
	return results, err
}
