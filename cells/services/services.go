package services

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cilium/hive/cell"
	"github.com/cilium/hive/job"
	"github.com/cilium/statedb"

	"github.com/netreap/netreap/cells/agent"
	"github.com/netreap/netreap/cells/endpoints"
	"github.com/netreap/netreap/cells/features"
	"github.com/netreap/netreap/cells/internal/loop"
	"github.com/netreap/netreap/cells/kvstore"
	"github.com/netreap/netreap/cells/role"
	agentapi "github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/latest"
	"github.com/netreap/netreap/pkg/service"
	"github.com/netreap/netreap/pkg/service/resolver"
)

type params struct {
	cell.In

	Config    Config
	Features  features.Config
	Role      role.Role
	Agent     *agent.Agent
	Client    *agentapi.Client
	Stores    *kvstore.Stores
	Directory *Directory
	DB        *statedb.DB
	Endpoints statedb.Table[*endpoints.Endpoint]
	Log       *slog.Logger
	Jobs      job.Group
}

// Services are those that this node's workloads use.
type Services struct {
	in        params
	listening listening
	// table is nil unless this is a node with --services.
	table    statedb.RWTable[*Row]
	resolver resolver.Resolver

	// own is this node's resolver, once it listens. others are all nodes' resolvers, once the kvstore has answered.
	own    latest.Value[service.Resolver]
	others latest.Value[map[string]service.Resolver]
	fleet  atomic.Pointer[resolver.Fleet]
	// standbys are unset until the kvstore has answered.
	standbys latest.Value[[]netip.AddrPort]
	// decided is set once netreap-cni's file says whether tasks get the resolver.
	decided latest.Value[struct{}]
	// problems are by the part that found them.
	problems  latest.Value[map[string][]service.Problem]
	upstreams atomic.Pointer[upstreams]

	waiting     atomic.Int64
	loads       atomic.Uint64
	elsewhereMu sync.Mutex
	elsewhere   map[string]heldElsewhere
}

func newServices(in params) (s *Services, err error) {
	s = &Services{in: in, elsewhere: map[string]heldElsewhere{}}
	if s.listening, err = in.Config.parse(); err != nil || !in.Role.Node {
		return s, err
	}
	if !in.Features.Services {
		in.Jobs.Add(job.OneShot("off", func(ctx context.Context, _ cell.Health) error {
			if _, _, err := in.Agent.Await(ctx); err == nil && s.withdrawDNS() {
				in.Log.Warn("--services is off, and was on. New tasks get the host's name servers, and the agent keeps the services that it has, with their last instances")
			}
			return nil
		}))
		return s, nil
	}
	if s.table, err = statedb.NewTable(in.DB, "services", rowByName); err != nil {
		return nil, err
	}
	s.resolver.Catalogue, s.resolver.Fleet, s.resolver.Upstreams = catalogue{s}, s.fleet.Load, s.nameServers
	withStores := func(name string, work func(context.Context, kvstore.Connection, cell.Health) error) job.Job {
		return loop.Job(name, in.Log, func(ctx context.Context, health cell.Health) error {
			return in.Stores.Follow(ctx, func(ctx context.Context, stores kvstore.Connection) error { return work(ctx, stores, health) })
		})
	}
	in.Jobs.Add(
		withStores("follow", s.follow), withStores("resolvers", s.followResolvers), withStores("presence", s.publishPresence),
		job.OneShot("addresses", s.followDirectory), job.OneShot("sweep", s.sweep), loop.Job("serve", in.Log, s.serve),
	)
	return s, nil
}

// withdrawDNS stops netreap-cni from giving the resolver to new tasks, and says whether it was doing so.
func (s *Services) withdrawDNS() bool {
	err := os.Remove(s.in.Config.CNIDNSFile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		s.in.Log.Warn("New tasks still get this node's resolver, which does not run", "error", err)
	}
	return err == nil
}

// AwaitDNS waits a moment for an operator that has just started to tell netreap-cni whether tasks get its resolver.
// A task keeps its name servers for as long as it runs.
func (s *Services) AwaitDNS(ctx context.Context) {
	if s.table != nil {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		_, _, _ = s.decided.Await(ctx) // A task is better off with the host's name servers than with no network.
	}
}

// setProblems replaces the problems that one part has found, and logs the new ones.
func (s *Services) setProblems(part string, problems ...service.Problem) {
	before, _, _ := s.problems.Get()
	if slices.Equal(before[part], problems) {
		return
	}
	for _, p := range problems {
		if !slices.Contains(before[part], p) {
			s.in.Log.Error("Calls by name may fail", "check", string(p.Kind), "subject", p.Subject, "cause", p.Cause, "remedy", p.Remedy)
		}
	}
	s.problems.Update(func(all *map[string][]service.Problem) {
		next := map[string][]service.Problem{}
		maps.Copy(next, *all)
		next[part] = problems
		*all = next
	})
}

// Problems lists what is wrong on this node.
func (s *Services) Problems() (all []service.Problem) {
	byPart, _, _ := s.problems.Get()
	for _, part := range slices.Sorted(maps.Keys(byPart)) {
		all = append(all, byPart[part]...)
	}
	return all
}

// Stats are for the metrics.
type Stats struct {
	// Known counts the cluster's services, Held those that the agent is to balance, and Unserved those of them with no healthy instance.
	Known, Held, Unserved int
	// Loads counts the writes of the agent's file.
	Loads   uint64
	Queries map[resolver.Outcome]uint64
}

// Stats is false unless this is a node with --services.
func (s *Services) Stats() (Stats, bool) {
	if s.table == nil {
		return Stats{}, false
	}
	txn := s.in.DB.ReadTxn()
	stats := Stats{Known: s.in.Directory.table.NumObjects(txn), Loads: s.loads.Load(), Queries: s.resolver.Counts()}
	for row := range s.table.All(txn) {
		if row.held() {
			if stats.Held++; len(row.Healthy()) == 0 {
				stats.Unserved++
			}
		}
	}
	return stats, true
}
