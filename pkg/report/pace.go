package report

import (
	"math/rand/v2"
	"time"
)

// ShortestGap is the least time between two reports of one node. It bounds what a burst of policy changes costs the kvstore.
const ShortestGap = 500 * time.Millisecond

// Delay returns a random time for which a node holds a changed report back. All nodes hear of a
// policy at once, and if they all wrote at once they would delay the watches that bring the next policy.
func Delay() time.Duration { return rand.N(ShortestGap) }
