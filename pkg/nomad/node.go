package nomad

import (
	"context"
	"net/url"

	"github.com/hashicorp/nomad/api"

	"github.com/netreap/netreap/pkg/workload"
)

// NodeAfter reads a node once it has changed since index, or at once for 0, and gives the next index.
func (c *Client) NodeAfter(ctx context.Context, id string, index uint64) (workload.Node, uint64, error) {
	options := api.QueryOptions{WaitIndex: index}
	if index > 0 {
		options.WaitTime = longestWait
	}
	return read[workload.Node](ctx, c, "/v1/node/"+url.PathEscape(id), "node not found", options)
}
