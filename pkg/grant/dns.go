package grant

// A task's first two name servers. The agent balances them, so they are the same on every node and never change.
const (
	// Resolver leads to the operator on the task's node.
	Resolver = "169.254.53.1"
	// Standby leads to those on other nodes.
	Standby = "169.254.53.2"
)

// DefaultDNSFile exists while a node's tasks are to get those name servers. It is a
// file, and no part of a Grant, since after a reboot networks are made before the operator runs.
const DefaultDNSFile = "/var/lib/netreap/dns"
