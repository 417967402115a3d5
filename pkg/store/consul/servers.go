package consul

import (
	"context"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/netreap/netreap/pkg/store"
)

var _ store.Located = (*consul)(nil)

func (c *consul) Entrances() []string {
	if strings.HasPrefix(c.config.Address, "/") {
		// The client has taken the scheme off a Unix socket.
		return nil
	}
	return store.HostPorts(c.config.Scheme + "://" + c.config.Address)
}

func (c *consul) Members(ctx context.Context) ([]string, error) {
	return c.client.Status().PeersWithQueryOptions(new(api.QueryOptions).WithContext(ctx))
}
