package etcd

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/store"
)

const revokeTimeout = 2 * time.Second

type lease struct {
	etcd    *etcd
	session *concurrency.Session
	life    context.Context
	end     context.CancelFunc
}

func (e *etcd) NewLease(ctx context.Context, ttl time.Duration) (store.Lease, error) {
	l := &lease{etcd: e}
	l.life, l.end = context.WithCancel(e.life)
	err := e.call(ctx, "starting a lease", func(ctx context.Context, client *clientv3.Client) error {
		grant, err := client.Grant(ctx, int64(math.Ceil(ttl.Seconds())))
		if err != nil {
			return err
		}
		l.session, err = concurrency.NewSession(client, concurrency.WithLease(grant.ID), concurrency.WithContext(l.life))
		return err
	})
	if err != nil {
		l.end()
		return nil, err
	}
	go func() {
		<-l.session.Done()
		l.end()
	}()
	return l, nil
}

func (l *lease) Done() <-chan struct{} { return l.life.Done() }

func (l *lease) Close() {
	l.end()
	ctx, cancel := context.WithTimeout(l.etcd.life, revokeTimeout)
	defer cancel()
	if _, err := l.session.Client().Revoke(ctx, l.session.Lease()); err != nil {
		l.etcd.log.Debug("The etcd lease was not revoked, and is left to expire", "error", err)
	}
}

func (l *lease) Put(ctx context.Context, key string, value []byte) error {
	return l.etcd.call(ctx, fmt.Sprintf("writing %q", key), func(ctx context.Context, client *clientv3.Client) error {
		if l.life.Err() != nil {
			return store.ErrLeaseLost
		}
		_, err := client.Put(ctx, key, string(value), clientv3.WithLease(l.session.Lease()))
		return err
	})
}

func (l *lease) Campaign(ctx context.Context, name string, candidate []byte) (store.Writer, error) {
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	defer context.AfterFunc(l.life, cancel)()

	election := concurrency.NewElection(l.session, name)
	err := election.Campaign(ctx, string(candidate))
	if l.life.Err() != nil {
		err = store.ErrLeaseLost
	}
	if err != nil {
		return nil, l.etcd.explain(fmt.Sprintf("campaigning for %q", name), err)
	}
	// etcd's Campaign also succeeds for a candidate whose own key was deleted while it waited. An empty commit checks that key.
	won := &leader{lease: l, key: election.Key(), created: election.Rev()}
	if err := won.Commit(ctx, nil, nil); err != nil {
		return nil, err
	}
	go won.watchKey()
	return won, nil
}

// leader writes while the key that won the election exists.
type leader struct {
	lease   *lease
	key     string
	created int64
}

func (l *leader) Commit(ctx context.Context, conditions []store.Condition, ops []store.Op) error {
	if l.lease.life.Err() != nil {
		return store.ErrLeaseLost
	}
	return l.lease.etcd.commit(ctx, l, conditions, ops)
}

// watchKey ends the lease when the key is taken away.
func (l *leader) watchKey() {
	for again := true; again; again = pause.For(l.lease.life, time.Second) {
		err := l.lease.etcd.Watch(l.lease.life, l.key, func(u store.Update) {
			present := slices.ContainsFunc(u.Entries, func(e store.Entry) bool { return e.Key == l.key })
			if u.Full && !present || slices.Contains(u.Deleted, l.key) {
				l.lease.end()
			}
		})
		l.lease.etcd.log.Debug("The watch on the leader's key ended", "error", err)
	}
}
