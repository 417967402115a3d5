// Package self gathers the operator's own state from the other cells, for the metrics and the API.
package self

import (
	"github.com/cilium/hive/cell"
)

// Cell provides the *Self.
var Cell = cell.Module(
	"self",
	"Gathers the state of this operator",

	cell.Provide(newSelf),
)
