package guard

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/store"
)

// Confirmations is where `netreap confirm` releases holds.
type Confirmations struct {
	Store   store.Reader
	Cluster keys.Cluster
}

// Review releases the guard's hold if it was confirmed, and otherwise raises the alarm.
func (c Confirmations) Review(ctx context.Context, log *slog.Logger, g *Guard) (released bool, err error) {
	hold := g.Hold()
	if hold == nil {
		return false, nil
	}
	_, err = c.Store.Get(ctx, c.Cluster.Confirmations()+hold.ID)
	if err == nil {
		log.Info("Held removals were confirmed", "kind", hold.Kind, "hold", hold.ID, "count", hold.Count)
		g.Release()
		return true, nil
	}
	log.Error("Too much would be removed at once, so none of it is. If it is meant, run `netreap confirm`",
		"kind", hold.Kind, "hold", hold.ID, "count", hold.Count, "of", hold.Of, "sample", hold.Sample)
	if errors.Is(err, store.ErrNotFound) {
		return false, nil
	}
	return false, fmt.Errorf("looking for the confirmation of hold %s: %w", hold.ID, err)
}
