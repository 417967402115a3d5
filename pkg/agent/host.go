package agent

import (
	"context"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/netreap/netreap/pkg/policy"
)

// Devices names the network devices that the agent has chosen, which are those that its host firewall watches.
func (c *Client) Devices(ctx context.Context) ([]string, error) {
	config, err := get[struct {
		Status struct {
			Daemon struct{ Devices []string } `json:"daemonConfigurationMap"`
		} `json:"status"`
	}](ctx, c, "/config")
	return config.Status.Daemon.Devices, err
}

// HostEndpoint finds the endpoint that stands for the node itself.
func (c *Client) HostEndpoint(ctx context.Context) (Endpoint, error) {
	all, err := c.Endpoints(ctx)
	if err != nil {
		return Endpoint{}, err
	}
	at := slices.IndexFunc(all, Endpoint.IsHost)
	if at < 0 {
		return Endpoint{}, fmt.Errorf("the agent has no endpoint with the label %s", policy.LabelHost)
	}
	return all[at], nil
}

// PeerLabels are those of the identity that the agent gives to just that address. An address in the world may have none.
func (c *Client) PeerLabels(ctx context.Context, addr netip.Addr) ([]string, error) {
	entries, err := get[[]struct {
		Identity uint32 `json:"identity"`
	}](ctx, c, "/ip?cidr="+url.QueryEscape(netip.PrefixFrom(addr, addr.BitLen()).String()))
	if IsNotFound(err) {
		return nil, nil
	}
	if err != nil || len(entries) == 0 {
		return nil, err
	}
	return c.IdentityLabels(ctx, entries[0].Identity)
}

// Authenticates says whether the agent is set up for mutual authentication. The request is heavy.
func (c *Client) Authenticates(ctx context.Context) (bool, error) {
	flags, err := c.flags(ctx)
	return slices.ContainsFunc(flags, func(setting string) bool {
		port, found := strings.CutPrefix(setting, "mesh-auth-mutual-listener-port:")
		return found && port != "0"
	}), err
}
