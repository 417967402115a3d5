// Package status publishes this node's report in the kvstore.
package status

import (
	"github.com/cilium/hive/cell"
)

// Cell provides the *Report, which other cells fill in.
var Cell = cell.Module(
	"status",
	"Publishes what this node enforces",

	cell.Provide(newReport),
)
