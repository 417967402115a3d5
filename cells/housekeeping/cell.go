// Package housekeeping removes what is dead: on the leader, nodes, address
// ranges, identities, locks and old notes; on each node, endpoints. Every
// removal waits for a second look. The limit on removals does not apply to old
// tombstones, nor to identities that are proven to be unused.
package housekeeping

import (
	"fmt"
	"time"

	"github.com/cilium/hive/cell"
	"github.com/spf13/pflag"

	"github.com/netreap/netreap/pkg/store"
)

// Cell adds the collectors.
var Cell = cell.Module(
	"housekeeping",
	"Removes what is certainly dead",

	cell.Config(Config{
		GCInterval:      5 * time.Minute,
		GCGrace:         5 * time.Minute,
		GCLimit:         10,
		GCLimitPercent:  25,
		IdentityGCRate:  20,
		RangeQuarantine: 24 * time.Hour,
	}),
	cell.Provide(newSweeper, newClusterDuties),
	cell.Invoke(registerEndpoints),
)

// Config holds the guards' settings.
type Config struct {
	GCInterval      time.Duration
	GCGrace         time.Duration
	GCLimit         int
	GCLimitPercent  int
	GCDryRun        bool
	IdentityGCRate  int
	RangeQuarantine time.Duration
}

// Flags implements cell.Flagger.
func (c Config) Flags(flags *pflag.FlagSet) {
	flags.Duration("gc-interval", c.GCInterval, "the time between looks for dead nodes, identities, locks and endpoints")
	flags.Duration("gc-grace", c.GCGrace, "how long something must look dead before it is removed")
	flags.Int("gc-limit", c.GCLimit, "removals of one kind are held for \"netreap confirm\" when they exceed this count and --gc-limit-percent; identities that every node vouches are unused do not count")
	flags.Int("gc-limit-percent", c.GCLimitPercent, "the share of all of that kind which goes with --gc-limit")
	flags.Bool("gc-dry-run", c.GCDryRun, "log what housekeeping would remove, and remove nothing")
	flags.Int("identity-gc-rate", c.IdentityGCRate, "the most identities to remove a second")
	flags.Duration("range-quarantine", c.RangeQuarantine, "how long the address range of a node that is gone stays unused")
}

func (c Config) validate() error {
	var wrong string
	switch {
	case c.GCInterval <= 0 || c.GCGrace <= 0:
		wrong = "--gc-interval and --gc-grace must be above 0"
	case c.GCLimit < 0 || c.GCLimitPercent < 0 || c.GCLimitPercent > 100:
		wrong = "--gc-limit must be 0 or more, and --gc-limit-percent 0 to 100"
	case c.IdentityGCRate <= 0:
		wrong = "--identity-gc-rate must be above 0"
	case c.RangeQuarantine < 0:
		wrong = "--range-quarantine must be 0 or more"
	default:
		return nil
	}
	return fmt.Errorf("%w: %s", store.ErrSettings, wrong)
}
