package agent

import (
	"context"
	"fmt"
	"net/netip"
)

// IdentityLabels reads an identity. See IsNotFound.
func (c *Client) IdentityLabels(ctx context.Context, number uint32) ([]string, error) {
	identity, err := get[struct {
		Labels []string `json:"labels"`
	}](ctx, c, fmt.Sprint("/identity/", number))
	return identity.Labels, err
}

// IdentitiesAt gives the identity of each wanted address that has its own entry in the agent's IP cache.
// It is heavy: the agent lists every address of the cluster.
func (c *Client) IdentitiesAt(ctx context.Context, wanted map[netip.Addr]bool) (map[netip.Addr]uint32, error) {
	type entry struct {
		CIDR     string `json:"cidr"`
		Identity uint32 `json:"identity"`
	}
	found := map[netip.Addr]uint32{}
	err := getEach(ctx, c, "/ip", func(e entry) {
		if prefix, err := netip.ParsePrefix(e.CIDR); err == nil && prefix.IsSingleIP() && wanted[prefix.Addr()] {
			found[prefix.Addr()] = e.Identity
		}
	})
	return found, err
}
