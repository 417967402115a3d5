// Package nomad finds this node in Nomad, and keeps a table of its allocations.
package nomad

import (
	"fmt"

	"github.com/cilium/hive/cell"
	"github.com/cilium/statedb"
	"github.com/spf13/pflag"

	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/store"
)

// Cell provides the client, the *Node and the table of allocations.
var Cell = cell.Module(
	"nomad",
	"Reads the allocations of this node",

	cell.Config(Config{}),
	cell.ProvidePrivate(newTable),
	cell.Provide(statedb.RWTable[*Allocation].ToTable, newClient, newNode),
	cell.Invoke(registerFollower),
)

// Config adds to the NOMAD_* environment.
type Config struct {
	NomadNodeID    string
	NomadTokenFile string
}

// Flags implements cell.Flagger.
func (c Config) Flags(flags *pflag.FlagSet) {
	flags.String("nomad-node-id", c.NomadNodeID, "this node's ID in Nomad (default: ask Nomad)")
	flags.String("nomad-token-file", c.NomadTokenFile, "a file that holds the Nomad token, read again for each request (default: NOMAD_TOKEN)")
}

func newClient(config Config) (*nomad.Client, error) {
	client, err := nomad.NewClient(config.NomadTokenFile)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", store.ErrSettings, err)
	}
	return client, nil
}
