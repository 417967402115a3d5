package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/netip"
)

// IdentityLabels reads an identity. See IsNotFound.
func (c *Client) IdentityLabels(ctx context.Context, number uint32) ([]string, error) {
	identity, err := get[struct {
		Labels []string `json:"labels"`
	}](ctx, c, fmt.Sprint("/identity/", number))
	return identity.Labels, err
}

// IdentitiesAt gives those of the wanted addresses that have one of their own. The agent lists every address of the cluster for it.
func (c *Client) IdentitiesAt(ctx context.Context, wanted map[netip.Addr]bool) (map[netip.Addr]uint32, error) {
	found := map[netip.Addr]uint32{}
	err := c.do(ctx, http.MethodGet, "/ip", nil, func(r io.Reader) error {
		decoder := json.NewDecoder(r)
		if _, err := decoder.Token(); err != nil {
			return err
		}
		for decoder.More() {
			var entry struct {
				CIDR     string `json:"cidr"`
				Identity uint32 `json:"identity"`
			}
			if err := decoder.Decode(&entry); err != nil {
				return err
			}
			if prefix, err := netip.ParsePrefix(entry.CIDR); err == nil && prefix.IsSingleIP() && wanted[prefix.Addr()] {
				found[prefix.Addr()] = entry.Identity
			}
		}
		return nil
	})
	return found, err
}
