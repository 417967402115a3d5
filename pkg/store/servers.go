package store

import (
	"context"
	"net"
	"net/url"
	"strings"
)

// Located is a store that can say where its servers are, each as "host:port".
type Located interface {
	// Entrances are where this client connects. A Unix socket is left out.
	Entrances() []string
	// Members are where the servers reach each other.
	Members(context.Context) ([]string, error)
}

// HostPorts turns URLs, and addresses with no scheme, into "host:port". It leaves out Unix sockets.
func HostPorts(addresses ...string) (found []string) {
	for _, address := range addresses {
		if strings.HasPrefix(address, "unix:/") || strings.HasPrefix(address, "unixs:/") {
			continue
		}
		if !strings.Contains(address, "://") {
			address = "http://" + address
		}
		parsed, err := url.Parse(address)
		switch {
		case err != nil || parsed.Hostname() == "":
		case parsed.Port() != "":
			found = append(found, parsed.Host)
		case parsed.Scheme == "https":
			found = append(found, net.JoinHostPort(parsed.Hostname(), "443"))
		default:
			found = append(found, net.JoinHostPort(parsed.Hostname(), "80"))
		}
	}
	return found
}
