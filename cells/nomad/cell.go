// Package nomad finds this node in Nomad, and reads its allocations one by one.
package nomad

import (
	"fmt"

	"github.com/cilium/hive/cell"
	"github.com/spf13/pflag"

	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/store"
)

// Cell provides the client and the *Node.
var Cell = cell.Module(
	"nomad",
	"Reads the allocations of this node",

	cell.Config(Config{}),
	cell.Provide(newClient, newNode),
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
