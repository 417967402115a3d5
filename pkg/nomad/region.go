package nomad

import (
	"context"
	"errors"

	"github.com/hashicorp/nomad/api"
)

// Regions lists the regions that Nomad's servers know of. It needs no right.
func (c *Client) Regions(ctx context.Context) ([]string, error) {
	regions, _, err := read[[]string](ctx, c, "/v1/regions", "", api.QueryOptions{})
	return regions, err
}

// Region names the region that answers this client's requests. Nomad tells a task its own.
func (c *Client) Region(ctx context.Context) (string, error) {
	if c.region != "" {
		return c.region, nil
	}
	if regions, err := c.Regions(ctx); err != nil {
		return "", err
	} else if len(regions) == 1 {
		return regions[0], nil
	}
	self, _, err := read[struct {
		Config struct{ Region string } `json:"config"`
	}](ctx, c, "/v1/agent/self", "", api.QueryOptions{})
	if self.Config.Region == "" {
		return "", errors.Join(errors.New("cannot tell which of Nomad's regions this is: set NOMAD_REGION"), err)
	}
	return self.Config.Region, nil
}
