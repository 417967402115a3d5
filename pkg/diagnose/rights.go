package diagnose

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/cilium/cilium/pkg/kvstore"

	"github.com/netreap/netreap/pkg/identities"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/store/consul"
)

// probeName ends the keys with which rights are tested. None is ever written.
const probeName = ".netreap-doctor"

func (r *run) checkPolicyRights(ctx context.Context, s store.Store, cluster keys.Cluster) {
	for _, source := range r.Sources(cluster) {
		if !source.InKVStore {
			r.mayRead(ctx, s, source.Prefix, "policies there are not enforced")
		}
	}
	r.mayRead(ctx, s, keys.Histories, "deletions by `netreap policy` are held like accidents")
}

func (r *run) checkKVRights(ctx context.Context, s store.Store, cluster keys.Cluster) {
	if r.Agent != nil {
		r.mayWrite(ctx, s, cluster.Reports(), "this node cannot report")
		r.mayRead(ctx, s, cluster.Confirmations(), "held removals cannot be released")
		if r.Records {
			r.mayWrite(ctx, s, cluster.Flows()+"nodes/", "this node's connections are not recorded")
		}
		if r.JobPolicies {
			r.mayWrite(ctx, s, cluster.JobPolicies(), "commands and the page do not know the policies in this node's jobs")
		}
		if r.Variables {
			r.mayRead(ctx, s, cluster.Mirror(), "policies in Nomad Variables are not enforced")
		}
	}
	r.mayWrite(ctx, s, cluster.Nodes(), "nodes cannot be registered or removed")
	if r.Campaigns {
		for _, prefix := range []string{
			keys.Folder(cluster.Election()), cluster.LeaderReport(), cluster.Ranges(), cluster.Confirmations(),
			kvstore.HeartbeatPath, cluster.Config(), cluster.NodeEntries(), identities.Prefix,
		} {
			r.mayWrite(ctx, s, prefix, "this operator cannot do the leader's work (--role node needs no such right)")
		}
		if r.Variables {
			r.mayWrite(ctx, s, cluster.Mirror(), "Nomad Variables cannot be mirrored")
		}
	}
	if r.Services {
		r.checkServiceRights(ctx, s, cluster)
	}
	if s.Kind() == consul.Kind {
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
	if s.Kind() == consul.Kind {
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
