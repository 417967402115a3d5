package nomad

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/hashicorp/nomad/api"
)

// ErrFiltered means that the token may not see every allocation, so that a list of them proves nothing.
var ErrFiltered = errors.New("the Nomad token lacks read-job in some namespace")

// MayRun lists the node's allocations that have not Ended. It is heavy: Nomad sends each with its job.
func (c *Client) MayRun(ctx context.Context, nodeID string) ([]Allocation, error) {
	list, err := c.NodeAllocations(ctx, nodeID)
	if err == nil {
		err = c.ProbeJobs(ctx)
	}
	if IsDenied(err) {
		return nil, fmt.Errorf("%w: %w", ErrFiltered, err)
	}
	return slices.DeleteFunc(list, Allocation.Ended), err
}

// Drain is what one look has found out about a node.
type Drain struct {
	// Done says that a drain has left it with nothing to run, and that it can get nothing new.
	Done bool
	// index is the node's ModifyIndex at that look. The node gets no new allocation until that changes.
	index uint64
}

// Drain looks at a node, given the result of the last look.
//
// A node that is down may never have heard of its drain, and Nomad in time forgets what it runs.
// So such a node, or a purged one, is drained only if it was found so while it was still in touch.
func (c *Client) Drain(ctx context.Context, nodeID string, last Drain) (Drain, error) {
	node, _, err := readNode[struct {
		Status, SchedulingEligibility string
		LastDrain                     *struct{}
		ModifyIndex                   uint64
	}](ctx, c, nodeID, api.QueryOptions{})
	switch {
	case errors.Is(err, ErrNotFound):
		return last, nil
	case err != nil || node.LastDrain == nil || node.SchedulingEligibility != api.NodeSchedulingIneligible:
		return Drain{}, err
	case node.Status != api.NodeStatusReady, last.Done && last.index == node.ModifyIndex:
		return last, nil
	}
	running, err := c.MayRun(ctx, nodeID)
	return Drain{Done: err == nil && len(running) == 0, index: node.ModifyIndex}, err
}
