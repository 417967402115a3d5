// Package api serves the read-only page, and the JSON behind it and `netreap status`.
package api

import (
	"log/slog"

	"github.com/cilium/hive/cell"
	"github.com/cilium/hive/job"
	"github.com/spf13/pflag"

	"github.com/netreap/netreap/cells/internal/serve"
)

// Cell serves the page and the API.
var Cell = cell.Module(
	"api",
	"Serves the page and the status API",

	cell.Config(Config{APIAddress: DefaultAddress}),
	cell.Invoke(register),
)

// DefaultAddress is on loopback, where no token is needed.
const DefaultAddress = "127.0.0.1:9234"

// Config says where the API listens, and which token it asks for.
type Config struct {
	APIAddress   string
	APITokenFile string
}

// Flags implements cell.Flagger.
func (c Config) Flags(flags *pflag.FlagSet) {
	flags.String("api-address", c.APIAddress, `where the operator serves its page and status API, or "off"`)
	flags.String("api-token-file", c.APITokenFile, "a file that holds the API's token, read for each request; required off loopback")
}

func register(config Config, in sources, log *slog.Logger, jobs job.Group) error {
	if serve.Off(config.APIAddress) {
		return nil
	}
	if err := config.validate(); err != nil {
		return err
	}
	jobs.Add(serve.Job("--api-address", config.APIAddress, guard(config.APITokenFile, log, routes(in)), log))
	return nil
}
