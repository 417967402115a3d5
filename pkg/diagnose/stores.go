package diagnose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"path"
	"strings"
	"time"

	"github.com/cilium/cilium/pkg/kvstore"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/store/connect"
)

// probeName ends the keys with which rights are tested. None is ever written.
const probeName = ".netreap-doctor"

// checkStores makes its own connections, so it also works where no operator runs.
func (r *run) checkStores(ctx context.Context, scope Scope) {
	settings, inherited := r.KVStore, false
	if settings.Kind = cmp.Or(settings.Kind, r.settings.KVStore.Kind); settings.Kind == "" {
		r.skip("the stores and the cluster", errors.New("neither an agent nor --kvstore names a kvstore"))
		return
	}
	if settings.Kind == r.settings.KVStore.Kind && len(settings.Options) == 0 {
		settings.Options, inherited = r.settings.KVStore.Options, true
	}
	kv := r.open(ctx, settings, "--kvstore-opts", inherited)
	if kv != nil {
		defer kv.Close()
	}
	policies := kv
	if apart := (store.Settings{Kind: cmp.Or(r.PolicyStore.Kind, settings.Kind), Options: r.PolicyStore.Options}); apart.Kind != settings.Kind || len(apart.Options) > 0 {
		if policies = r.open(ctx, apart, "--policy-store-opts", false); policies != nil {
			defer policies.Close()
		}
	}
	cluster := keys.Cluster(cmp.Or(r.ClusterName, r.settings.ClusterName, "default"))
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

// open returns nil unless the store answers.
func (r *run) open(ctx context.Context, settings store.Settings, flag string, inherited bool) store.Store {
	p := peerOf(settings.Kind)
	if settings.Kind == "consul" {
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

func (r *run) checkPolicyRights(ctx context.Context, s store.Store, cluster keys.Cluster) {
	for _, source := range r.Sources(cluster) {
		if source.Name != report.SourceVariables {
			r.mayRead(ctx, s, source.Prefix, "policies there are not enforced")
		}
	}
	r.mayRead(ctx, s, keys.Folder(path.Dir(keys.History(""))), "deletions by `netreap policy` are held like accidents")
}

func (r *run) checkKVRights(ctx context.Context, s store.Store, cluster keys.Cluster) {
	if r.Agent != nil {
		r.mayWrite(ctx, s, cluster.Reports(), "this node cannot report")
		r.mayRead(ctx, s, cluster.Confirmations(), "held removals cannot be released")
		if r.Variables {
			r.mayRead(ctx, s, cluster.Mirror(), "policies in Nomad Variables are not enforced")
		}
	}
	r.mayWrite(ctx, s, cluster.Nodes(), "nodes cannot be registered or removed")
	if r.Campaigns {
		for _, prefix := range []string{
			keys.Folder(cluster.Election()), cluster.LeaderReport(), cluster.Ranges(), cluster.Confirmations(),
			kvstore.HeartbeatPath, kvstore.ClusterConfigPrefix + "/" + string(cluster),
			cluster.NodeEntries(), "cilium/state/identities/v1/",
		} {
			r.mayWrite(ctx, s, prefix, "this operator cannot do the leader's work (--role node needs no such right)")
		}
		if r.Variables {
			r.mayWrite(ctx, s, cluster.Mirror(), "Nomad Variables cannot be mirrored")
		}
	}
	if s.Kind() == "consul" {
		r.needs(ctx, s, "write on sessions", "it can neither report nor lead", `session_prefix "" { policy = "write" }`, func(ctx context.Context) error {
			lease, err := s.NewLease(ctx, 10*time.Second)
			if err == nil {
				lease.Close()
			}
			return err
		})
	}
}

func probeKey(prefix string) string {
	if strings.HasSuffix(prefix, "/") {
		return prefix + probeName
	}
	return prefix
}

func grant(s store.Store, right, prefix string) string {
	if s.Kind() == "consul" {
		return fmt.Sprintf("key_prefix %q { policy = %q }", prefix, right)
	}
	return fmt.Sprintf("`etcdctl role grant-permission ROLE %s %s --prefix`", strings.Replace(right, "write", "readwrite", 1), prefix)
}

func (r *run) mayRead(ctx context.Context, s store.Store, prefix, effect string) {
	r.needs(ctx, s, "read on "+prefix, effect, grant(s, "read", prefix), func(ctx context.Context) error {
		// Consul says that a key is absent before it checks the right to read it, but not so for a list.
		_, _, err := s.List(ctx, probeKey(prefix))
		return err
	})
}

// mayWrite sends a transaction whose condition cannot hold. Both stores check rights first.
func (r *run) mayWrite(ctx context.Context, s store.Store, prefix, effect string) {
	key := probeKey(prefix)
	r.needs(ctx, s, "write on "+prefix, effect, grant(s, "write", prefix), func(ctx context.Context) error {
		return s.Commit(ctx, []store.Condition{{Key: key, Revision: math.MaxInt64}}, []store.Op{{Key: key, Delete: true}})
	})
}

func (r *run) needs(ctx context.Context, s store.Store, right, effect, rule string, probe func(context.Context) error) {
	subject := peerOf(s.Kind()).name + ": " + right
	switch err := promptly(ctx, probe); {
	case errors.Is(err, store.ErrDenied):
		r.find(ACL, subject, "the credentials lack this right or are not valid, so "+effect, "grant it: "+rule)
	case err != nil && !errors.Is(err, store.ErrNotFound) && !errors.Is(err, store.ErrConflict):
		r.skip(subject, err)
	}
}
