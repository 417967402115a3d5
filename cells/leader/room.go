package leader

import (
	"context"
	"time"

	"github.com/cilium/hive/cell"

	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/store"
)

// roomInterval is how soon a cluster at rest, in which nobody writes, learns that its kvstore is full.
const roomInterval = 10 * time.Second

// watchRoom is the duty that gives the leader a fault while the kvstore is at its quota.
func (e *Election) watchRoom(ctx context.Context, term *Term, health cell.Health) error {
	for {
		e.report.NoteWrite(store.CheckRoom(ctx, term.kv))
		health.OK("Looked")
		if !pause.For(ctx, roomInterval) {
			return nil
		}
	}
}
