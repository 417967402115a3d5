package record

import (
	"time"

	"github.com/netreap/netreap/pkg/flow"
)

const (
	// Counts are stored every countsInterval, and a sign of life every idleInterval.
	countsInterval = time.Minute
	idleInterval   = 10 * time.Minute
	// shortestInterval is the least time between any two writes, and usualInterval between those of a node that always has news.
	shortestInterval = time.Second
	usualInterval    = 10 * time.Second
	// savedUp is how much of its unused share a quiet node can keep for a burst of writes.
	savedUp = 5 * time.Minute
	// cutWrites is how many writes after each change of policy may go past the share, if their news is a Cut.
	cutWrites = 3
)

// Pace decides when a node stores its records, so that it stays within its share of the kvstore's writes.
type Pace struct {
	Plan flow.Plan

	last time.Time
	// paid is the time up to which the node has spent its share.
	paid time.Time
	cuts int
}

// PoliciesChanged lets the next few cuts be stored at once.
func (p *Pace) PoliciesChanged() { p.cuts = cutWrites }

// Due says whether to write now.
func (p *Pace) Due(news News, now time.Time) bool {
	idle := now.Sub(p.last)
	switch {
	case idle < shortestInterval:
		return false
	case news == Cut && p.cuts > 0:
		return true
	case now.Before(p.paid):
		return false
	}
	return news >= Kinds || news == Counts && idle >= countsInterval || idle >= idleInterval
}

// Wrote counts a write of that many bytes.
func (p *Pace) Wrote(news News, size int, now time.Time) {
	if p.last = now; news == Cut && p.cuts > 0 {
		p.cuts--
	}
	if earliest := now.Add(-savedUp); p.paid.Before(earliest) {
		p.paid = earliest
	}
	_, anHour := p.Plan.Share()
	p.paid = p.paid.Add(max(usualInterval, time.Hour*time.Duration(size)/time.Duration(anHour)))
}
