package instances

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cilium/hive/cell"
	"github.com/cilium/statedb/reconciler"
	"golang.org/x/sync/errgroup"

	"github.com/netreap/netreap/cells/kvstore"
	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/service"
	"github.com/netreap/netreap/pkg/service/local"
	"github.com/netreap/netreap/pkg/service/publish"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/workload"
)

// lookInterval is how often the allocations' links are looked at, since no event reports that one has gone.
const lookInterval = 3 * time.Second

// publish keeps the node's instances in the kvstore. It watches the node's own record, to notice
// when the leader has written in its place, or the kvstore has been wiped or restored.
func (n *Instances) publish(ctx context.Context, stores kvstore.Connection, health cell.Health) error {
	keys := service.Keys(stores.Cluster)
	var stale atomic.Bool
	var seen atomic.Uint64
	touched := make(chan struct{}, 1)
	work, ctx := errgroup.WithContext(ctx)
	work.Go(func() error {
		return stores.KV.Watch(ctx, keys.Published(stores.NodeName), func(update store.Update) {
			if seen.Store(update.Revision); update.Full || len(update.Deleted) > 0 {
				stale.Store(true)
			}
			select {
			case touched <- struct{}{}:
			default:
			}
		})
	})
	work.Go(func() (err error) {
		var stored *publish.Node
		var loadedAt uint64
		for {
			_, _, allocationsChanged := n.allocations.Get()
			_, _, checksChanged := n.checks.Get()
			_, endpointsChanged := n.in.Endpoints.AllWatch(n.in.DB.ReadTxn())
			if revision := seen.Load(); stale.Swap(false) || stored == nil || revision > max(stored.Revision, loadedAt) {
				if stored, err = publish.Load(ctx, stores.KV, keys, stores.NodeName); err != nil {
					return err
				}
				loadedAt = revision
			}
			if err := n.publishOnce(ctx, stores, stored, health); errors.Is(err, store.ErrConflict) {
				stored = nil
				continue
			} else if err != nil {
				return err
			}
			select {
			case <-allocationsChanged:
			case <-checksChanged:
			case <-endpointsChanged:
			case <-touched:
			case <-time.After(lookInterval):
			case <-ctx.Done():
				return nil
			}
		}
	})
	return work.Wait()
}

// publishOnce changes nothing until both Nomad and the agent have been heard.
func (n *Instances) publishOnce(ctx context.Context, stores kvstore.Connection, stored *publish.Node, health cell.Health) error {
	allocations, listed, _ := n.allocations.Get()
	if known, _ := n.in.Endpoints.Initialized(n.in.DB.ReadTxn()); !known || !listed {
		health.OK("Waiting for Nomad and the agent")
		return nil
	}
	run, _, _ := n.in.Agent.Get()
	node := local.Node{Name: stores.NodeName, Ranges: run.Network.Ranges, Allocations: allocations, Networks: n.networks(allocations)}
	node.Checks, _, _ = n.checks.Get()
	// After a wipe of the kvstore, only this process knows what it published.
	var published bool
	if node.Before, published, _ = n.published.Get(); !published {
		node.Before = stored.Instances
	}
	for _, id := range local.Unlisted(node.Before, allocations) {
		// Nomad leaves what a token may not read out of a list, with no sign.
		if _, err := n.in.Nomad.Allocation(ctx, id); !errors.Is(err, nomad.ErrNotFound) && err != nil {
			node.Hidden = append(node.Hidden, id)
		}
	}
	instances, refused := local.Derive(node)
	record := service.Published{Refused: refused, Down: stored.Record.Down, Region: stored.Record.Region}
	record.NomadID, _, _ = n.in.Node.ID.Get()
	if region, known, _ := n.in.Node.Region.Get(); known {
		record.Region = region
	}
	if record.Down {
		instances = nil
	}
	for _, p := range refused {
		if !slices.Contains(stored.Record.Refused, p) {
			n.in.Log.Warn("A service has no name in DNS", "subject", p.Subject, "reason", p.Remedy)
		}
	}
	if err := stored.Store(ctx, stores.KV, record, instances); err != nil {
		return err
	}
	n.published.Set(instances)
	health.OK("Published")
	return nil
}

// networks asks the kernel for the links. After a restart of Docker, the agent still lists the endpoints that have lost theirs.
func (n *Instances) networks(allocations []nomad.Allocation) map[string]local.Network {
	links := map[string]bool{}
	all, _ := net.Interfaces() // With none, the endpoints are believed.
	for _, link := range all {
		links[link.Name] = true
	}
	networks := map[string]local.Network{}
	for _, a := range allocations {
		networks[a.ID] = local.Network{Linked: links[agent.LinkOf(a.ID)]}
	}
	for endpoint := range n.in.Endpoints.All(n.in.DB.ReadTxn()) {
		network := local.Network{
			Linked:     links[endpoint.Link] || !links[agent.HostLink],
			Unlabelled: endpoint.Status.Kind != reconciler.StatusKindDone && slices.Contains(endpoint.Labels, workload.LabelInit),
		}
		for _, text := range endpoint.Addresses {
			if address, err := netip.ParseAddr(text); err == nil {
				network.Addresses = append(network.Addresses, address)
			}
		}
		networks[endpoint.ContainerID] = network
	}
	return networks
}
