// Package role says which part of the work this process does.
package role

import (
	"fmt"

	"github.com/cilium/hive/cell"
	"github.com/spf13/pflag"

	"github.com/netreap/netreap/pkg/store"
)

// Cell provides the Role.
var Cell = cell.Group(
	cell.Config(Config{Role: "all"}),
	cell.Provide(newRole),
)

// Config holds --role.
type Config struct{ Role string }

// Flags implements cell.Flagger.
func (c Config) Flags(flags *pflag.FlagSet) {
	flags.String("role", c.Role, "node: serve the local agent and never campaign; cluster: only the leader's work, with no agent; all: both")
}

// Role is what --role means.
type Role struct {
	// Node serves the local agent, and Cluster campaigns for the leader's work.
	Node, Cluster bool
}

func newRole(c Config) (Role, error) {
	role := Role{Node: c.Role == "node" || c.Role == "all", Cluster: c.Role == "cluster" || c.Role == "all"}
	if role == (Role{}) {
		return role, fmt.Errorf("%w: --role %q: use node, cluster or all", store.ErrSettings, c.Role)
	}
	return role, nil
}
