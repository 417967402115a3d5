package housekeeping

import (
	"context"
	"fmt"
	"slices"
)

// inOwnRegion returns a function that says whether the leader's Nomad can speak for a node. It would deny knowing
// one of another region. A node of an older release names no region, and so counts only where there is just one.
func (c cluster) inOwnRegion(ctx context.Context, members []member) (func(member) bool, error) {
	own, err := c.nomad.Region(ctx)
	if err != nil {
		return nil, fmt.Errorf("asking for Nomad's region: %w", err)
	}
	federated, err := c.nomad.Regions(ctx)
	if err != nil {
		return nil, fmt.Errorf("asking for Nomad's regions: %w", err)
	}
	several := len(federated) > 1 || slices.ContainsFunc(members, func(m member) bool { return m.Region != "" && m.Region != own })
	return func(m member) bool { return m.Region == own || m.Region == "" && !several }, nil
}
