package housekeeping

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/cilium/hive/cell"

	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/store"
)

// The pause between two looks for drained nodes grows with what a look costs the kvstore and Nomad.
const (
	drainPause          = 2 * time.Second
	drainPausePerNode   = 2 * time.Millisecond
	drainPausePerSilent = 10 * time.Millisecond
)

// followDrains keeps the leader's report naming the silent nodes that Nomad has drained, for commands
// that have no Nomad token. A node is named only while Nomad says so, and the report ends with the term.
func (c cluster) followDrains(ctx context.Context, health cell.Health) error {
	defer c.term.ReportDrained(nil)
	var known map[string]nomad.Drain
	for {
		members, err := c.members(ctx)
		if err != nil {
			return err
		}
		wait := drainPause + time.Duration(len(members))*drainPausePerNode
		var drained []string
		found := map[string]nomad.Drain{}
		for _, m := range members {
			if !m.silent || m.NomadID == "" {
				continue
			}
			wait += drainPausePerSilent
			last := known[m.NomadID]
			last.Done = m.Drained
			drain, err := c.nomad.Drain(ctx, m.NomadID, last)
			if err != nil {
				// Nomad would fail for the others too, each after a time-out. They count as not reporting.
				c.log.Debug("Cannot tell whether a silent node is drained", "node", m.name, "error", err)
				break
			}
			if found[m.NomadID] = drain; drain.Done {
				drained = append(drained, m.name)
			}
			if err := c.noteDrained(ctx, m, drain.Done); err != nil && !errors.Is(err, store.ErrConflict) {
				return err
			}
		}
		known = found
		c.term.ReportDrained(drained)
		health.OK("Looked")
		if !pause.For(ctx, wait) {
			return nil
		}
	}
}

// noteDrained keeps the fact in the node's registration, for later leaders.
func (c cluster) noteDrained(ctx context.Context, m member, drained bool) error {
	if m.Drained == drained {
		return nil
	}
	m.Drained = drained
	value, err := json.Marshal(m.Registration)
	if err != nil {
		return err
	}
	return c.term.Commit(ctx, c.stillSilent(m), []store.Op{{Key: m.registered.Key, Value: value}})
}
