// Package latest hands the newest state of something from its owner to those who follow it.
package latest

import (
	"context"
	"sync"
)

// Value holds the newest T. The zero Value is ready, and unset.
type Value[T any] struct {
	mu      sync.Mutex
	value   T
	set     bool
	changed chan struct{}
}

// Set replaces the value and wakes its followers.
func (v *Value[T]) Set(value T) { v.Update(func(old *T) { *old = value }) }

// Update changes the value in place. Followers hold shallow copies, so change
// must replace the maps and slices in it, never write to them.
func (v *Value[T]) Update(change func(*T)) {
	v.mu.Lock()
	defer v.mu.Unlock()
	change(&v.value)
	v.set = true
	v.wake()
}

// Clear makes the value unset again. Its followers stop their work until the next Set.
func (v *Value[T]) Clear() {
	v.mu.Lock()
	defer v.mu.Unlock()
	var zero T
	v.value, v.set = zero, false
	v.wake()
}

func (v *Value[T]) wake() {
	if v.changed != nil {
		close(v.changed)
		v.changed = nil
	}
}

// Get returns the value, whether it is set, and a channel that the next change closes.
func (v *Value[T]) Get() (T, bool, <-chan struct{}) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.changed == nil {
		v.changed = make(chan struct{})
	}
	return v.value, v.set, v.changed
}

// Await is Get that waits until the value is set.
func (v *Value[T]) Await(ctx context.Context) (T, <-chan struct{}, error) {
	for {
		value, set, changed := v.Get()
		if set {
			return value, changed, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return value, nil, ctx.Err()
		}
	}
}

// Follow runs work on the value. When the value changes it cancels work and
// runs it again. It returns when work ends for any other reason.
func (v *Value[T]) Follow(ctx context.Context, work func(context.Context, T) error) error {
	for {
		value, changed, err := v.Await(ctx)
		if err != nil {
			return err
		}
		workCtx, cancel := Until(ctx, changed)
		err = work(workCtx, value)
		superseded := workCtx.Err() != nil && ctx.Err() == nil
		cancel()
		if !superseded {
			return err
		}
	}
}

// Until returns a context that also ends when done is closed.
func Until(ctx context.Context, done <-chan struct{}) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		select {
		case <-done:
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}
