package policy

import "runtime/debug"

// A load makes far more garbage than the small heap that it starts from, and
// collecting at the usual pace adds a quarter to its CPU time. A larger set than
// mostRelaxed has a heap that is better not multiplied.
const (
	fewestRelaxed  = 500
	mostRelaxed    = 10_000
	relaxedPercent = 400
)

// collector slows the garbage collector down while a full set of policies loads.
type collector struct {
	relaxed bool
	usual   int
}

func (c *collector) relaxFor(policies int) {
	if !c.relaxed && fewestRelaxed <= policies && policies <= mostRelaxed {
		c.relaxed, c.usual = true, debug.SetGCPercent(relaxedPercent)
	}
}

// restore also hands the load's memory back to the kernel.
func (c *collector) restore() {
	if c.relaxed {
		c.relaxed = false
		debug.SetGCPercent(c.usual)
		go debug.FreeOSMemory()
	}
}
