// Package cni tells netreap-cni which labels to create an endpoint with.
package cni

import (
	"github.com/cilium/hive/cell"
	"github.com/spf13/pflag"

	"github.com/netreap/netreap/cells/agent"
	"github.com/netreap/netreap/pkg/grant"
)

// Cell serves the plugin's socket.
var Cell = cell.Module(
	"cni",
	"Answers the CNI plugin",

	cell.Config(Config{CNISocket: grant.DefaultSocket}),
	cell.Provide(func(c Config) agent.CNISocket { return agent.CNISocket(c.CNISocket) }),
	cell.Invoke(registerServer),
)

// Config names the socket.
type Config struct {
	CNISocket string
}

// Flags implements cell.Flagger.
func (c Config) Flags(flags *pflag.FlagSet) {
	flags.String("cni-socket", c.CNISocket, "where netreap-cni asks for labels; empty for nowhere")
}
