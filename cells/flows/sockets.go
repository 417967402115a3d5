package flows

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/cilium/hive/cell"

	"github.com/netreap/netreap/pkg/flow"
	"github.com/netreap/netreap/pkg/flow/record"
	"github.com/netreap/netreap/pkg/flow/sockets"
	"github.com/netreap/netreap/pkg/pause"
)

// The sockets are read every socketsInterval, and as often as every unsureInterval while the recorder wants that or they cannot be found.
const (
	socketsInterval = 10 * time.Minute
	unsureInterval  = 15 * time.Second
)

var errNoNamespace = errors.New("it shows no workload's network")

// followSockets records the connections that are open: those from before Hubble was listened to, and those that stay idle.
func (f *Flows) followSockets(ctx context.Context, health cell.Health) error {
	if !f.awaitEndpoints(ctx) {
		return nil
	}
	var last time.Time
	for missed, wanted := 0, false; ; {
		f.with(func(r *record.Recorder) { wanted = r.WantsSockets() })
		if wanted || missed > 0 || time.Since(last) >= socketsInterval {
			switch err := f.readSockets(ctx); {
			case errors.Is(err, errNoNamespace):
				// An allocation has its network a moment before it has a process.
				if missed++; missed > 1 || last.IsZero() {
					f.setProblem(fromSockets, problem{
						fmt.Sprintf("it cannot see idle connections in %s: %v", f.in.Config.HostProc, err),
						"run netreap as root; in a container, mount the node's /proc and name it in --host-proc",
					})
				}
			case err != nil:
				return err
			default:
				missed, last = 0, time.Now()
				f.setProblem(fromSockets, problem{})
				health.OK("Read")
			}
		}
		if !pause.For(ctx, unsureInterval) {
			return nil
		}
	}
}

func (f *Flows) readSockets(ctx context.Context) error {
	local := map[netip.Addr]bool{}
	for endpoint := range f.in.Endpoints.All(f.in.DB.ReadTxn()) {
		for _, text := range endpoint.Addresses {
			if address, err := netip.ParseAddr(text); err == nil {
				local[address] = true
			}
		}
	}
	if len(local) == 0 {
		return nil
	}
	connections, err := connectionsIn(f.in.Config.HostProc, local)
	if err != nil {
		return err
	}
	sightings, addresses := f.sightingsOf(connections), map[netip.Addr]bool{}
	if len(sightings) == 0 {
		return nil
	}
	for _, s := range sightings {
		addresses[s.Client.Addr()], addresses[s.Server.Addr()] = true, true
	}
	identities, err := f.in.Client.IdentitiesAt(ctx, addresses)
	if err != nil {
		return err
	}
	known := parties{client: f.in.Client}
	for i, s := range sightings {
		if sightings[i].From, sightings[i].To, err = known.both(ctx, identities[s.Client.Addr()], identities[s.Server.Addr()]); err != nil {
			return err
		}
	}
	record.FindCallers(sightings)
	for _, s := range sightings {
		f.see(s)
	}
	return nil
}

// connectionsIn reads the open connections of the workloads at those addresses. Its errors are errNoNamespace.
func connectionsIn(proc string, addresses map[netip.Addr]bool) ([]sockets.Connection, error) {
	connections, found, err := sockets.Read(proc, addresses)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%w: %w", errNoNamespace, err)
	case len(found) == 0:
		return nil, errNoNamespace
	}
	return connections, nil
}

// sightingsOf gives the connections as policies see them. One to a service's address may be to any of its instances.
func (f *Flows) sightingsOf(connections []sockets.Connection) (all []record.Sighting) {
	balanced := f.in.Services.Targets()
	dialled := map[netip.AddrPort]netip.AddrPort{}
	for _, c := range connections {
		if !c.Accepted {
			dialled[c.Local] = c.Remote
		}
	}
	for _, c := range connections {
		s := record.Sighting{Time: time.Now(), Sign: record.Open, Protocol: c.Protocol, Side: flow.Egress, Client: c.Local, Server: c.Remote}
		targets, isService := balanced(c.Remote)
		switch {
		case c.Accepted:
			s.Side, s.Client, s.Server = flow.Ingress, c.Remote, c.Local
			if to, fromHere := dialled[c.Remote]; fromHere && to != c.Local {
				_, byName := balanced(to)
				s.Mapped = !byName
			}
			all = append(all, s)
		case isService:
			for _, s.Server = range targets {
				all = append(all, s)
			}
		default:
			all = append(all, s)
		}
	}
	return all
}
