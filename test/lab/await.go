//go:build linux

package lab

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Patience bounds every wait. It is only reached when something is broken.
const Patience = 3 * time.Minute

// errExited ends a wait early.
var errExited = errors.New("the process has exited")

// Await calls check until it returns nil. When ctx ends or Patience runs out,
// it returns the last error.
func Await(ctx context.Context, what string, check func() error) error {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		err := check()
		if err == nil {
			return nil
		}
		if ctx.Err() != nil || errors.Is(err, errExited) {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
		time.Sleep(pause)
	}
}
