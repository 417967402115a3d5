// Package leader elects one operator of a cluster, and runs the leader-only duties on it.
package leader

import (
	"context"

	"github.com/cilium/hive/cell"
)

// Cell campaigns, and provides the *Election.
var Cell = cell.Module(
	"leader",
	"Runs leader-only duties while it holds the lease",

	cell.Provide(newElection, newHeartbeat),
	cell.Invoke(func(*Election) {}),
)

// Duty is work that only the leader does.
type Duty struct {
	Name string
	// Run starts with each term, and is started again if it fails. ctx ends with the term.
	Run func(ctx context.Context, term *Term, health cell.Health) error
}

// Duties is how a cell's constructor hands over its duties.
type Duties struct {
	cell.Out

	List []Duty `group:"leader-duties,flatten"`
}
