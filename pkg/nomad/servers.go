package nomad

import (
	"context"

	"github.com/hashicorp/nomad/api"

	"github.com/netreap/netreap/pkg/store"
)

// RPCPort is where clients reach Nomad's servers by default.
const RPCPort = 4647

// Entrances is NOMAD_ADDR as "host:port", unless that is a socket.
func (c *Client) Entrances() []string {
	if c.socket {
		return nil
	}
	return store.HostPorts(c.api.Address())
}

// Members lists the servers' RPC addresses. It needs no right.
func (c *Client) Members(ctx context.Context) ([]string, error) {
	peers, _, err := read[[]string](ctx, c, "/v1/status/peers", "", api.QueryOptions{})
	return peers, err
}
