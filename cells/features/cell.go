// Package features holds the switches that several cells heed.
package features

import (
	"github.com/cilium/hive/cell"
	"github.com/spf13/pflag"
)

// Cell provides the Config.
var Cell = cell.Config(Config{})

// Config says what is turned on. The zero Config has nothing on.
type Config struct {
	Services bool
	Flows    bool
}

// Flags implements cell.Flagger.
func (c Config) Flags(flags *pflag.FlagSet) {
	flags.Bool("services", c.Services, "give each service an address and a name in DNS; set it on every operator")
	flags.Bool("flows", c.Flows, "record each kind of connection, for 'netreap flows', drafts and safe changes; set it on every operator")
}
