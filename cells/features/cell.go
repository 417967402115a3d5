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
	// JobPolicies is a workload.Namespaces.
	JobPolicies string
}

// Flags implements cell.Flagger.
func (c Config) Flags(flags *pflag.FlagSet) {
	flags.Bool("services", c.Services, "give each service an address and a name in DNS; set it on every operator")
	flags.String("job-policies", c.JobPolicies, "enforce the rules in the meta netreap.policy of jobs; with =NAME,NAME only those namespaces may have any. Set it on every operator")
	flags.Lookup("job-policies").NoOptDefVal = "*"
	flags.Bool("flows", c.Flows, "record each kind of connection, for 'netreap flows', drafts and safe changes; set it on every operator")
}
