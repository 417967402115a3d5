package nomad

import (
	"context"
	"net/url"

	"github.com/hashicorp/nomad/api"

	"github.com/netreap/netreap/pkg/workload"
)

// NodeAfter reads a node once it has changed since index, or at once for 0, and gives the next index.
func (c *Client) NodeAfter(ctx context.Context, id string, index uint64) (workload.Node, uint64, error) {
	return readNode[workload.Node](ctx, c, id, blockAfter(index))
}

// readNode decodes the fields of a node that T has.
func readNode[T any](ctx context.Context, c *Client, id string, options api.QueryOptions) (T, uint64, error) {
	return read[T](ctx, c, "/v1/node/"+url.PathEscape(id), "node not found", options)
}

// blockAfter makes a query wait for a change past index. With index 0 it does not wait.
func blockAfter(index uint64) api.QueryOptions {
	if index == 0 {
		return api.QueryOptions{}
	}
	return api.QueryOptions{WaitIndex: index, WaitTime: longestWait}
}
