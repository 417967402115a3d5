// Package health records how each cell and job says it is doing, in the health
// table of Cilium's pkg/hive.
package health

import (
	"log/slog"

	ciliumhealth "github.com/cilium/cilium/pkg/hive/health"
	"github.com/cilium/hive/cell"
)

// Cell provides the Board, Cilium's health table, and the root of Hive's health scopes.
var Cell = cell.Group(
	// With --debug, Cilium's provider would log every repeat of a failure that its cell has logged already.
	cell.Decorate(func(cell.RootLogger) cell.RootLogger { return slog.New(slog.DiscardHandler) }, ciliumhealth.Cell),
	cell.Provide(newBoard, func(board *Board) cell.Health { return scope{board: board} }),
)

// ForModule is the Hive decorator that gives each module its own scope.
func ForModule(board *Board, id cell.FullModuleID) cell.Health {
	if id.String() == "health" {
		// The one job of Cilium's module fills metrics that netreap does not serve, so it is not listed.
		unlisted, _ := cell.NewSimpleHealth()
		return unlisted
	}
	return scope{board: board, name: id.String()}
}
