package housekeeping

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"time"

	"github.com/cilium/hive/cell"

	"github.com/netreap/netreap/pkg/guard"
	"github.com/netreap/netreap/pkg/latest"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

// confirmInterval is how often a held collector looks for its confirmation.
const confirmInterval = 2 * time.Second

// The kinds of removal, as holds, metrics and the log name them.
const (
	kindConfirmations = "confirmations"
	kindEndpoints     = "endpoints"
	kindIdentities    = "identities"
	kindLocks         = "locks"
	kindNodes         = "nodes"
	kindRanges        = "ranges"
	kindTombstones    = "tombstones"
)

// Kinds lists every kind of removal.
func Kinds() []string {
	return []string{kindConfirmations, kindEndpoints, kindIdentities, kindLocks, kindNodes, kindRanges, kindTombstones}
}

// errAlive is the error of a removal whose last check found the item in use.
var errAlive = errors.New("it is in use again")

// corpse is something that looks dead.
type corpse struct {
	guard.Item
	evidence string
	// proof is what a second source says, for the kinds that have one.
	proof  guard.Evidence
	remove func(context.Context) error
}

// sighting is the result of one look.
type sighting struct {
	dead []corpse
	// spared counts the items that look dead too, but are left out because they may be in use. total counts all items, dead or not.
	spared, total int
}

// collector is one kind of removal.
type collector struct {
	kind string
	// look takes a complete and fresh view, or fails.
	look          func(context.Context) (sighting, error)
	confirmations guard.Confirmations
	reportHold    func(kind string, hold *report.Hold)
	// routine removals are never held: many at once are normal, and nothing that runs depends on them.
	routine bool
}

// Sweeper runs collectors behind the guards.
type Sweeper struct {
	config  Config
	log     *slog.Logger
	removed latest.Value[map[string]uint64]
}

func newSweeper(config Config, log *slog.Logger) (*Sweeper, error) {
	return &Sweeper{config: config, log: log}, config.validate()
}

// Removed counts what was removed since the start, by kind.
func (s *Sweeper) Removed() map[string]uint64 {
	removed, _, _ := s.removed.Get()
	return removed
}

// run repeats a collector's round until ctx ends. Grace periods start anew with each call, so a new leader trusts nothing that an old one saw.
func (s *Sweeper) run(ctx context.Context, c collector, health cell.Health) error {
	g := &guard.Guard{Kind: c.kind, Grace: s.config.GCGrace, Limit: guard.Limit{Count: s.config.GCLimit, Percent: s.config.GCLimitPercent}}
	if c.routine {
		g.Limit.Count = math.MaxInt
	}
	defer c.reportHold(c.kind, nil)
	for {
		pause := s.config.GCInterval
		if err := s.round(ctx, c, g); err != nil && ctx.Err() == nil {
			health.Degraded("Nothing more is removed", err)
			s.log.Warn("Housekeeping stops short, and removes nothing more this round", "kind", c.kind, "error", err)
		} else {
			health.OK("Swept")
		}
		c.reportHold(c.kind, g.Hold())
		if g.Waiting() {
			pause = min(pause, s.config.GCGrace)
		}
		if !s.pause(ctx, c, g, pause) {
			return nil
		}
	}
}

// pause ends early when a hold is confirmed, and returns false when ctx ends.
func (s *Sweeper) pause(ctx context.Context, c collector, g *guard.Guard, d time.Duration) bool {
	over := time.After(d)
	for {
		released, err := c.confirmations.Review(ctx, s.log, g)
		if released {
			return true
		}
		if err != nil && ctx.Err() == nil {
			s.log.Warn("Cannot look for a confirmation", "error", err)
		}
		var review <-chan time.Time
		if g.Hold() != nil {
			review = time.After(confirmInterval)
		}
		select {
		case <-ctx.Done():
			return false
		case <-over:
			return true
		case <-review:
		}
	}
}

// round takes one look, and removes what the guard lets go. One failed removal stops no other.
func (s *Sweeper) round(ctx context.Context, c collector, g *guard.Guard) error {
	found, err := c.look(ctx)
	if err != nil {
		g.Interrupt()
		return err
	}
	items := make([]guard.Item, len(found.dead))
	corpses := make(map[guard.Item]corpse, len(found.dead))
	for i, body := range found.dead {
		items[i], corpses[body.Item] = body.Item, body
	}
	g.Evidence, g.Spared = func(item guard.Item) guard.Evidence { return corpses[item].proof }, found.spared
	var failed error
	for _, item := range g.Judge(time.Now(), items, found.total) {
		log := s.log.With("kind", c.kind, "name", item.Name, "evidence", corpses[item].evidence)
		if s.config.GCDryRun {
			log.Info("Would remove, but for --gc-dry-run")
			continue
		}
		switch err := corpses[item].remove(ctx); {
		case err == nil:
			log.Info("Removed")
			s.count(c.kind)
		case errors.Is(err, errAlive) || errors.Is(err, store.ErrConflict):
			log.Debug("Spared at the last look", "reason", err)
		case errors.Is(err, store.ErrLeaseLost) || ctx.Err() != nil:
			return err
		default:
			failed = fmt.Errorf("removing %s: %w", item.Name, err)
		}
	}
	return failed
}

func (s *Sweeper) count(kind string) {
	s.removed.Update(func(removed *map[string]uint64) {
		next := map[string]uint64{}
		maps.Copy(next, *removed)
		next[kind]++
		*removed = next
	})
}
