//go:build linux

package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/netreap/netreap/pkg/agent"
)

// Alloc is a running allocation.
type Alloc struct {
	ID, Job, Group string
	Node           *Node
	// Addr6 is set in a lab with Options.DualStack.
	Addr, Addr6 netip.Addr

	// sandbox is the allocation's network namespace, if Docker made it.
	sandbox Netns
}

func (a Alloc) String() string { return a.Job + "." + a.Group + " on " + a.Node.Name }

// Netns is the allocation's network namespace.
func (a Alloc) Netns() Netns { return cmp.Or(a.sandbox, Netns(a.Node.Path("/run/netns/"+a.ID))) }

// Probe is Netns.Probe from the allocation.
func (a Alloc) Probe(to netip.AddrPort) error { return a.Netns().Probe(to) }

// Port is the allocation's address with a port.
func (a Alloc) Port(port uint16) netip.AddrPort { return netip.AddrPortFrom(a.Addr, port) }

// ErrNoEndpoint means that the agent answered, and has no endpoint for an allocation.
var ErrNoEndpoint = errors.New("it has no endpoint")

// Endpoint asks the node's agent for the allocation's endpoint.
func (a Alloc) Endpoint(ctx context.Context) (agent.Endpoint, error) {
	all, err := agent.NewClient(a.Node.AgentSocket()).Endpoints(ctx)
	if err != nil {
		return agent.Endpoint{}, err
	}
	at := slices.IndexFunc(all, func(e agent.Endpoint) bool { return e.ContainerID == a.ID })
	if at < 0 {
		return agent.Endpoint{}, fmt.Errorf("%s: %w", a, ErrNoEndpoint)
	}
	return all[at], nil
}

// findAddresses fails until the allocation has an address and its workload listens on the ports. It
// asks the kernel, since Nomad's record is stale for a while after a reboot,
// and it sends no packet, since a policy may drop it.
func (a *Alloc) findAddresses(ports []uint16) error {
	if a.Node.lab.opts.Docker {
		a.sandbox = a.Node.sandbox(a.ID)
	}
	return a.Netns().Do(func() error {
		sockets, err := os.ReadFile("/proc/thread-self/net/tcp")
		if err != nil {
			return err
		}
		for _, port := range ports {
			if !strings.Contains(string(sockets), fmt.Sprintf(" 00000000:%04X ", port)) {
				return fmt.Errorf("nothing listens on port %d", port)
			}
		}
		addrs, err := net.InterfaceAddrs()
		for _, one := range addrs {
			switch prefix, _ := netip.ParsePrefix(one.String()); {
			case !prefix.Addr().IsGlobalUnicast():
			case prefix.Addr().Is4():
				a.Addr = prefix.Addr()
			default:
				a.Addr6 = prefix.Addr()
			}
		}
		if !a.Addr.IsValid() {
			return errors.Join(err, errors.New("it has no address"))
		}
		return nil
	})
}
