// Package variables mirrors the policies in Nomad Variables into the kvstore,
// so that one leader watches Nomad and the nodes need not.
package variables

import (
	"log/slog"

	"github.com/cilium/hive/cell"

	"github.com/netreap/netreap/cells/leader"
	"github.com/netreap/netreap/cells/policy"
	"github.com/netreap/netreap/pkg/nomad"
)

// Cell adds the mirror to the leader's duties, with --nomad-variables.
var Cell = cell.Module(
	"variables",
	"Mirrors Nomad Variables",

	cell.Provide(func(config policy.Config, client *nomad.Client, log *slog.Logger) leader.Duties {
		if !config.NomadVariables {
			return leader.Duties{}
		}
		return leader.Duties{List: []leader.Duty{{Name: "variables", Run: newCopier(client, config.AdminNamespace, log).run}, {Name: "teams", Run: answerTeams(client, log)}}}
	}),
)
