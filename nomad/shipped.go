// Package shipped gives `netreap join` and `netreap server` the files that they install, which are the ones that a hand install uses.
package shipped

import _ "embed"

// The files of a client.
var (
	//go:embed systemd/cilium-agent.service
	AgentUnit string
	//go:embed systemd/agent.env
	AgentEnv string
	//go:embed systemd/netreap-renew.service
	RenewUnit string
	//go:embed cilium.conflist
	Conflist string
)

// The files of a server.
var (
	//go:embed systemd/netreap-server.service
	ServerUnit string
	//go:embed systemd/netreap-leader.service
	LeaderUnit string
)
