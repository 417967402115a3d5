// Package registry is the leader's work for services. It chooses their addresses,
// and sees to the instances of the nodes that are down or whose operator is away.
package registry

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/cilium/hive/cell"
	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"

	"github.com/netreap/netreap/cells/features"
	"github.com/netreap/netreap/cells/leader"
	"github.com/netreap/netreap/cells/services"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/service"
	"github.com/netreap/netreap/pkg/service/addresses"
	"github.com/netreap/netreap/pkg/store"
)

// Cell adds the leader's duty.
var Cell = cell.Module(
	"registry",
	"Chooses the addresses of services",

	cell.Config(Config{ServiceCIDR: "10.127.0.0/16", ServiceQuarantine: 24 * time.Hour}),
	cell.Provide(newDuty),
)

// Config says where addresses come from.
type Config struct {
	ServiceCIDR       string
	ServiceQuarantine time.Duration
}

// Flags implements cell.Flagger.
func (c Config) Flags(flags *pflag.FlagSet) {
	flags.String("service-cidr", c.ServiceCIDR, "with --services, the IPv4 range from which each service gets its address")
	flags.Duration("service-quarantine", c.ServiceQuarantine, "how long a service's name outlasts its last instance, and how long its address then stays unused")
}

// registry is the work of one term.
type registry struct {
	term       *leader.Term
	keys       service.Keys
	cidr       netip.Prefix
	quarantine time.Duration
	directory  *services.Directory
	nomad      *nomad.Client
	log        *slog.Logger

	mu    sync.Mutex
	state *service.State
	// lastPorts are those that each service had when it last had an instance.
	lastPorts map[service.Name][]uint16
}

func newDuty(config Config, on features.Config, directory *services.Directory, client *nomad.Client, log *slog.Logger) (leader.Duties, error) {
	cidr, err := addresses.CheckCIDR(config.ServiceCIDR)
	switch {
	case err != nil:
		return leader.Duties{}, fmt.Errorf("%w: %w", store.ErrSettings, err)
	case config.ServiceQuarantine < time.Second:
		return leader.Duties{}, fmt.Errorf("%w: --service-quarantine %s: use 1s or more", store.ErrSettings, config.ServiceQuarantine)
	case !on.Services:
		return leader.Duties{}, nil
	}
	return leader.Duties{List: []leader.Duty{{Name: "services", Run: func(ctx context.Context, term *leader.Term, health cell.Health) error {
		r := &registry{term: term, keys: service.Keys(term.Cluster), cidr: cidr, quarantine: config.ServiceQuarantine, directory: directory, nomad: client, log: log}
		r.state, r.lastPorts = service.NewState(r.keys), map[service.Name][]uint16{}
		return r.run(ctx, health)
	}}}}, nil
}

func (r *registry) run(ctx context.Context, health cell.Health) error {
	addressesDue, nodesDue := make(chan struct{}, 1), make(chan struct{}, 1)
	work, ctx := errgroup.WithContext(ctx)
	work.Go(func() error {
		return r.term.Watch(ctx, r.keys.All(), func(update store.Update) {
			names, nodes := r.apply(update)
			for due, now := range map[chan struct{}]bool{addressesDue: names, nodesDue: nodes} {
				if now {
					select {
					case due <- struct{}{}:
					default:
					}
				}
			}
		})
	})
	work.Go(func() error { return r.keepAddresses(ctx, addressesDue, health) })
	work.Go(func() error { return r.keepNodes(ctx, nodesDue, health.NewScope("nodes")) })
	return work.Wait()
}

// apply takes a step of the watch, and says whether the addresses, and the nodes, need a review. Most changes of an instance need neither.
func (r *registry) apply(update store.Update) (names, nodes bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	running := len(r.state.Running)
	touched := slices.Clone(update.Deleted)
	for _, entry := range update.Entries {
		touched = append(touched, entry.Key)
	}
	for _, key := range touched {
		// This may be the write that takes a service's last instance.
		if name, node, ok := service.NameIn(r.keys.AllInstances(), key); ok && len(r.state.Instances[name][node]) > 0 {
			last, _ := r.state.Service(name)
			r.lastPorts[name] = last.Ports
		}
	}
	r.state.Apply(update)
	for _, key := range touched {
		name, _, ok := service.NameIn(r.keys.AllInstances(), key)
		if !ok {
			name, _, ok = service.NameIn(r.keys.Addresses(), key)
		}
		if ok {
			record := r.state.Addresses[name].Value
			names = names || !record.Address.IsValid() || record.IdleSince.IsZero() != (len(r.state.Instances[name]) > 0)
		}
	}
	return update.Full || names, update.Full || len(r.state.Running) < running
}
