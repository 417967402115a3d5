package instances

import (
	"log/slog"
	"sync"

	"github.com/cilium/hive/cell"
)

// outage tells when the reads of one provider's checks begin to fail, and when all work again.
// Reads are too many to report each one.
type outage struct {
	log    *slog.Logger
	health cell.Health

	mu sync.Mutex
	// failing counts the readers whose last read failed.
	failing int
}

// reader returns the function to which one reader gives the result of each read, and nil when it stops.
func (o *outage) reader() func(error) {
	failed := false
	return func(err error) {
		if failed == (err != nil) {
			return
		}
		o.mu.Lock()
		defer o.mu.Unlock()
		if failed = err != nil; failed {
			o.failing++
		} else {
			o.failing--
		}
		switch {
		case failed && o.failing == 1:
			o.log.Warn("Cannot read health checks, so instances keep their last health, and new ones get no connections", "error", err)
			o.health.Degraded("Cannot read health checks", err)
		case o.failing == 0:
			o.health.OK("Following")
		}
	}
}
