package housekeeping

import (
	"context"
	"fmt"
	"time"

	"github.com/netreap/netreap/pkg/guard"
	"github.com/netreap/netreap/pkg/ipam"
)

// expiredRanges finds the claims whose quarantine is over. On the way it adopts
// the ranges in use, and reports those that overlap.
func (c cluster) expiredRanges(ctx context.Context) (found sighting, err error) {
	state, err := ipam.Read(ctx, c.term, c.term.Cluster)
	if err != nil {
		return found, err
	}
	if err := state.Adopt(ctx, c.term); err != nil {
		return found, err
	}
	overlaps := state.Overlaps()
	c.term.ReportFindings(overlaps)
	for _, overlap := range overlaps {
		c.log.Error("Address ranges overlap; give each node its own with `netreap ipam claim`", "finding", overlap)
	}
	for _, claim := range state.Expired(time.Now().Add(-c.config.RangeQuarantine)) {
		found.dead = append(found.dead, corpse{
			Item:     guard.Item{Name: claim.Node, Version: uint64(claim.Gone.Unix())},
			evidence: fmt.Sprintf("%v: the node has been gone since %s", claim.Ranges(), claim.Gone.Format(time.RFC3339)),
			remove:   func(ctx context.Context) error { return ipam.Release(ctx, c.term, claim) },
		})
	}
	found.total = len(state.Claims)
	return found, nil
}
