package consul

import (
	"context"

	"github.com/hashicorp/consul/api"

	"github.com/netreap/netreap/pkg/store"
)

var _ store.Named = (*consul)(nil)

// anonymous is the accessor of the token that Consul uses for a request that has none.
const anonymous = "00000000-0000-0000-0000-000000000002"

// User is the token's description.
func (c *consul) User(ctx context.Context) string {
	ctx, cancel := c.bounded(ctx, requestTimeout)
	defer cancel()
	token, _, err := c.client.ACL().TokenReadSelf(new(api.QueryOptions).WithContext(ctx))
	if err != nil || token.AccessorID == anonymous {
		return ""
	}
	return token.Description
}
