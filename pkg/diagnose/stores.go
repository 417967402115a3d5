package diagnose

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"strings"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/store/connect"
	"github.com/netreap/netreap/pkg/store/consul"
)

// checkStores makes its own connections, so it also works where no operator runs.
func (r *run) checkStores(ctx context.Context, scope Scope) {
	settings := r.inForce().KVStore
	if settings.Kind == "" {
		r.skip("the stores and the cluster", errors.New("neither an agent nor --kvstore names a kvstore"))
		return
	}
	inherited := settings.Kind == r.settings.KVStore.Kind && len(r.KVStore.Options) == 0
	kv := r.open(ctx, settings, "--kvstore-opts", inherited)
	if kv != nil {
		defer kv.Close()
		r.checkRoom(ctx, kv, "no node can report or lead, and no new workload gets an identity")
	}
	policies := kv
	if policyStore, apart := r.PolicyStore.ApartFrom(settings); apart {
		if policies = r.open(ctx, policyStore, "--policy-store-opts", false); policies != nil {
			defer policies.Close()
			r.checkRoom(ctx, policies, "no policy can be stored")
		}
	}
	cluster := keys.Cluster(r.inForce().ClusterName)
	if scope.Chain && policies != nil && r.Agent != nil {
		r.checkPolicyRights(ctx, policies, cluster)
	}
	if scope.Chain && kv != nil {
		r.checkKVRights(ctx, kv, cluster)
	}
	if scope.Cluster && kv != nil && policies != nil {
		r.checkCluster(ctx, overview.Stores{KV: kv, PolicyStore: policies, Cluster: cluster, Sources: r.Sources(cluster)})
	}
}

// checkRoom finds a store that is at its quota.
func (r *run) checkRoom(ctx context.Context, s store.Store, effect string) {
	if store.CheckRoom(ctx, s) != nil {
		r.find(StoreFull, peerOf(s.Kind()).name, store.ErrFull.Error()+": "+effect, store.FullRemedy)
	}
}

// open returns nil unless the store answers.
func (r *run) open(ctx context.Context, settings store.Settings, flag string, inherited bool) store.Store {
	p := peerOf(settings.Kind)
	if settings.Kind == consul.Kind {
		p.expired = consulCertificateExpired(settings.Options)
	}
	s, err := connect.Open(slog.New(slog.DiscardHandler), settings)
	if err != nil {
		// Consul's client keeps only the text of the error.
		unreadable := errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) ||
			strings.Contains(err.Error(), "no such file") || strings.Contains(err.Error(), "permission denied")
		switch {
		case unreadable && inherited:
			r.find(StoreFiles, p.name, "the agent's kvstore options name a file that only the agent can read: "+err.Error(),
				"make it readable here at the same path, or give netreap its own with "+flag)
		case unreadable:
			r.find(StoreFiles, p.name, err.Error(), "make the file readable, or correct "+flag)
		default:
			r.find(StoreSettings, p.name, err.Error(), "correct "+flag)
		}
		return nil
	}
	if !r.reach(ctx, p, func(ctx context.Context) error {
		if _, err := s.Get(ctx, probeName); !errors.Is(err, store.ErrNotFound) && !errors.Is(err, store.ErrDenied) {
			return err
		}
		return nil
	}) {
		s.Close()
		return nil
	}
	return s
}
