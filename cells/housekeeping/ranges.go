package housekeeping

import (
	"context"
	"fmt"
	"time"

	"github.com/netreap/netreap/pkg/guard"
	"github.com/netreap/netreap/pkg/ipam"
)

// expiredRanges also adopts the ranges in use, and reports those that overlap.
func (c cluster) expiredRanges(ctx context.Context) (dead []corpse, total int, err error) {
	overlaps, err := ipam.Adopt(ctx, c.term, c.term, c.term.Cluster)
	if err != nil {
		return nil, 0, err
	}
	c.term.ReportFindings(overlaps)
	for _, overlap := range overlaps {
		c.log.Error("Address ranges overlap; give each node its own with `netreap ipam claim`", "finding", overlap)
	}
	expired, err := ipam.Expired(ctx, c.term, c.term.Cluster, time.Now().Add(-c.config.RangeQuarantine))
	if err != nil || len(expired) == 0 {
		return nil, 0, err
	}
	state, err := ipam.Read(ctx, c.term, c.term.Cluster)
	if err != nil {
		return nil, 0, err
	}
	for _, claim := range expired {
		dead = append(dead, corpse{
			Item:     guard.Item{Name: claim.Node, Version: uint64(claim.Gone.Unix())},
			evidence: fmt.Sprintf("%v: the node has been gone since %s", claim.Ranges(), claim.Gone.Format(time.RFC3339)),
			remove:   func(ctx context.Context) error { return ipam.Release(ctx, c.term, claim) },
		})
	}
	return dead, len(state.Claims), nil
}
