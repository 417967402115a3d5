package agent

import (
	"context"
	"errors"

	"github.com/netreap/netreap/pkg/nodelock"
)

// CNISocket is where this operator will answer netreap-cni, or empty.
// If something listens there already, the node has an owner.
type CNISocket string

// OtherOwner says why this operator waits for another one on its node, or is nil if it does not.
func (a *Agent) OtherOwner() error {
	err, _, _ := a.otherOwner.Get()
	return err
}

// WhileOwner runs work once this operator owns the node. Unlike Follow, it
// lets work go on while the agent restarts.
func (a *Agent) WhileOwner(ctx context.Context, work func(context.Context) error) error {
	return a.owned.Follow(ctx, func(ctx context.Context, _ struct{}) error { return work(ctx) })
}

// claim returns nil if this operator owns the node. One that has lost it
// withdraws its Run, which stops the work of every cell that follows.
func (a *Agent) claim(ctx context.Context) error {
	owned := a.lock.Held()
	err := a.lock.Take(ctx)
	waited := a.OtherOwner() != nil
	if errors.Is(err, nodelock.ErrTaken) {
		a.otherOwner.Set(err)
	} else {
		a.otherOwner.Clear()
	}
	switch owns := a.lock.Held(); {
	case owns && !owned:
		if waited {
			a.log.Info("The other operator has ended, and this one takes the node over")
		}
		a.owned.Set(struct{}{})
	case owned && !owns:
		a.log.Error("This operator has lost the node, since the agent's run directory was replaced", "error", err)
		a.owned.Clear()
		a.Clear()
	}
	return err
}
