package policy

import (
	"runtime/debug"
	"sync/atomic"
)

const (
	// headroomSize is how much more garbage may pile up between two collections while policies load.
	headroomSize = 32 << 20
	// bulk is the fewest changed policies that count as a load.
	bulk = 500
	// huge is the fewest policies that get no headroom: their heap is large already, and near the task's memory limit.
	huge = 15000
)

// headroom slows the garbage collector down during a load, which makes far
// more garbage than the small heap that it starts from. It is a block of unused
// memory, which the collector counts as live but never scans. Unlike a higher
// GOGC, it adds the same to a large heap as to a small one.
type headroom struct {
	ballast atomic.Pointer[[headroomSize]byte]
}

func (h *headroom) reserve() {
	if h.ballast.Load() == nil {
		h.ballast.Store(new([headroomSize]byte))
	}
}

// suit reserves or releases, for a load of that many policies.
func (h *headroom) suit(policies int) {
	if policies >= huge {
		h.release()
	} else if policies >= bulk {
		h.reserve()
	}
}

// release also hands the load's memory back to the kernel.
func (h *headroom) release() {
	if h.ballast.Swap(nil) != nil {
		go debug.FreeOSMemory()
	}
}
