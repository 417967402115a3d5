package kvstore

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"time"

	"github.com/cilium/hive/cell"
	"github.com/cilium/hive/job"

	"github.com/netreap/netreap/cells/agent"
	"github.com/netreap/netreap/cells/internal/loop"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/latest"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/store/connect"
)

// Connection is the stores of one cluster. They need not be answering.
type Connection struct {
	KV       store.Store
	Policies store.Store
	Cluster  keys.Cluster
	NodeName string

	leaseTTL time.Duration
	settings store.Settings
}

// NewLease starts a lease on the kvstore.
func (c Connection) NewLease(ctx context.Context) (store.Lease, error) {
	return c.KV.NewLease(ctx, c.leaseTTL)
}

// Serves says whether the connection is the one for this run of the agent.
func (c Connection) Serves(run agent.Run) bool {
	return c.settings.Kind == run.KVStore.Kind && maps.Equal(c.settings.Options, run.KVStore.Options) &&
		string(c.Cluster) == run.ClusterName && c.NodeName == run.NodeName
}

func (c Connection) close() {
	if c.Policies != c.KV {
		c.Policies.Close()
	}
	c.KV.Close()
}

// Stores holds the Connection. That changes when the agent restarts with other settings,
// and there is none while another operator owns the node.
type Stores struct {
	latest.Value[Connection]

	policyStore store.Settings
	leaseTTL    time.Duration
	log         *slog.Logger
}

func newStores(config Config, a *agent.Agent, log *slog.Logger, jobs job.Group) (*Stores, error) {
	policyStore, err := config.policyStore()
	if err != nil {
		return nil, err
	}
	s := &Stores{policyStore: policyStore, leaseTTL: config.LeaseTTL, log: log}
	// The last connection stays open until the process ends, so that the other
	// jobs can end their leases whatever the order they stop in.
	jobs.Add(loop.Job("connect", log, func(ctx context.Context, health cell.Health) error {
		return a.Follow(ctx, func(ctx context.Context, run agent.Run) error {
			if err := s.connect(run); err != nil {
				return err
			}
			health.OK("Using " + run.KVStore.Kind)
			<-ctx.Done()
			if _, owner, _ := a.Get(); !owner {
				s.disconnect()
			}
			return nil
		})
	}))
	return s, nil
}

func (s *Stores) connect(run agent.Run) error {
	old, connected, _ := s.Get()
	if connected && old.Serves(run) {
		return nil
	}
	kv, err := connect.Open(s.log, run.KVStore)
	if err != nil {
		return fmt.Errorf("opening the kvstore (override the agent's settings with --kvstore and --kvstore-opts): %w", err)
	}
	next := Connection{KV: kv, Policies: kv, Cluster: keys.Cluster(run.ClusterName), NodeName: run.NodeName, leaseTTL: s.leaseTTL, settings: run.KVStore}
	if policyStore, apart := s.policyStore.ApartFrom(run.KVStore); apart {
		if next.Policies, err = connect.Open(s.log, policyStore); err != nil {
			kv.Close()
			return fmt.Errorf("opening --policy-store with --policy-store-opts: %w", err)
		}
	}
	s.Set(next)
	if connected {
		s.closeSoon(old)
	}
	return nil
}

// disconnect ends the report, the election and the housekeeping of an operator that has lost its node.
func (s *Stores) disconnect() {
	if old, connected, _ := s.Get(); connected {
		s.Clear()
		s.closeSoon(old)
	}
}

// closeSoon closes a connection after a delay, so that the jobs that used it can still end their leases.
func (s *Stores) closeSoon(old Connection) { time.AfterFunc(s.leaseTTL, old.close) }
