package flow

import (
	"math/bits"
	"slices"
	"time"
)

// Departed is the stored records of a node that the cluster no longer has.
type Departed struct {
	Key      string
	Revision uint64
	Size     int
	// Written is unset if they are unreadable.
	Written time.Time
}

// Upkeep gives the next plan for that many present nodes, and the departed ones whose records go: those that have expired, and the oldest past ClusterBytes.
func Upkeep(plan Plan, present int, departed []Departed, now time.Time) (next Plan, remove []Departed) {
	// The number is rounded up to a power of two, so that the plan seldom changes.
	next = Plan{Nodes: 1 << bits.Len(uint(max(present, ClusterBytesAnHour/NodeBytesAnHour)-1)), Forgotten: plan.Forgotten}
	total := 0
	for _, d := range slices.SortedFunc(slices.Values(departed), func(a, b Departed) int { return b.Written.Compare(a.Written) }) {
		expired := now.Sub(d.Written) >= Kept
		if total += d.Size; expired || total > ClusterBytes {
			remove = append(remove, d)
			if !expired && d.Written.After(next.Forgotten) {
				next.Forgotten = d.Written
			}
		}
	}
	return next, remove
}
