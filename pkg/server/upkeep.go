package server

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/netreap/netreap/pkg/server/enrol"
)

const (
	upkeepInterval = 5 * time.Second
	// A member answers nothing while it defragments, so the members take turns of this length.
	turn = 5 * time.Minute
	// leastWaste is how many unused bytes the database must have to be worth defragmenting.
	leastWaste = 64 << 20
)

// upkeep adds to etcd's own compaction what an administrator would do by hand.
func (r *running) upkeep(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, turn)
	defer cancel()
	server := r.embedded.Server
	quota, backend := server.Cfg.QuotaBackendBytes, server.Backend()
	full := slices.ContainsFunc(server.Alarms(), func(a *etcdserverpb.AlarmMember) bool {
		return a.Alarm == etcdserverpb.AlarmType_NOSPACE && a.MemberID == uint64(server.MemberID())
	})
	if full || backend.SizeInUse() > quota*3/4 {
		// Drop all past versions before the quota stops writes. Watchers that are behind will list again.
		if _, err := r.etcd.Compact(ctx, server.KV().Rev(), clientv3.WithCompactPhysical()); err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
			return err
		}
	}
	members, now := server.Cluster().Members(), time.Now()
	ownTurn := members[now.Unix()/int64(turn.Seconds())%int64(len(members))].ID == server.MemberID()
	if waste := backend.Size() - backend.SizeInUse(); waste > quota/10 && full || ownTurn && waste > max(leastWaste, backend.SizeInUse()) {
		r.log.Info("Defragmenting", "bytes", backend.Size(), "used", backend.SizeInUse())
		if _, err := r.etcd.Defragment(ctx, r.url(enrol.ClientPort)); err != nil {
			return err
		}
	}
	if full && server.Backend().Size() > quota*9/10 {
		return errors.New("etcd is at its quota with live keys, and takes no writes: delete some, or raise quota in server.json on each server")
	} else if full {
		r.log.Warn("etcd had reached its quota, and takes writes again")
		_, err := r.etcd.AlarmDisarm(ctx, &clientv3.AlarmMember{MemberID: uint64(server.MemberID()), Alarm: etcdserverpb.AlarmType_NOSPACE})
		return err
	}
	if !ownTurn || now.Sub(now.Truncate(turn)) >= upkeepInterval {
		return nil
	}
	return errors.Join(r.dropStrayUsers(ctx), r.forgetOldTokens(ctx))
}
