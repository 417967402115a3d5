package instances

import (
	"context"
	"time"

	"github.com/cilium/hive/cell"

	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/pause"
)

// listGap is the least pause between two lists, since Nomad resends all the node's allocations whenever one changes.
const listGap = 50 * time.Millisecond

// followAllocations asks for the whole node, since nothing else tells of an allocation that has no endpoint.
func (n *Instances) followAllocations(ctx context.Context, health cell.Health) error {
	return n.in.Node.ID.Follow(ctx, func(ctx context.Context, nodeID string) error {
		for index := uint64(0); ; {
			listed, next, err := n.in.Nomad.NodeAllocationsAfter(ctx, nodeID, index)
			if err != nil {
				return err
			}
			index = max(next, 1)
			for i, a := range listed {
				// Nomad lists an allocation for hours after its end, and its job need not be kept.
				if a.Ended() {
					listed[i] = nomad.Allocation{ID: a.ID, ClientStatus: a.ClientStatus}
				}
			}
			n.allocations.Set(listed)
			health.OK("Following")
			pause.For(ctx, listGap+time.Duration(len(listed))*time.Millisecond)
		}
	})
}
