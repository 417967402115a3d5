// Package loop retries a cell's work, with a back-off, for as long as something that it depends on fails.
package loop

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/cilium/hive/cell"
	"github.com/cilium/hive/job"

	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/store"
)

const (
	shortestPause = 50 * time.Millisecond
	longestPause  = 5 * time.Second
)

// Work runs until its context ends or something fails.
type Work func(context.Context, cell.Health) error

// Job runs work for the life of the operator. Only a wrong setting ends the process.
func Job(name string, log *slog.Logger, work Work) job.Job {
	return job.OneShot(name, func(ctx context.Context, health cell.Health) error {
		return Retry(ctx, log.With("job", name), health, work)
	}, job.WithShutdown())
}

// Retry runs work until it succeeds, ctx ends, or it fails with
// store.ErrSettings, which is the one error that Retry returns.
func Retry(ctx context.Context, log *slog.Logger, health cell.Health, work Work) error {
	var backoff Backoff
	for {
		started := time.Now()
		err := work(ctx, health)
		switch {
		case errors.Is(err, store.ErrSettings):
			return err
		case err == nil || ctx.Err() != nil:
			return nil
		case time.Since(started) > 2*longestPause:
			backoff.Reset()
		}
		health.Degraded("Retrying", err)
		log.Warn("Failed, and will try again", "error", err)
		if !pause.For(ctx, backoff.Next()) {
			return nil
		}
	}
}

// Backoff doubles a pause, with jitter so that nodes do not return in step.
type Backoff struct{ pause time.Duration }

// Next is the pause before the next try.
func (b *Backoff) Next() time.Duration {
	b.pause = min(max(2*b.pause, shortestPause), longestPause)
	return b.pause/2 + rand.N(b.pause/2)
}

// Reset follows a success.
func (b *Backoff) Reset() { b.pause = 0 }
