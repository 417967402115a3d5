package consul

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/store"
)

const (
	minTTL = 10 * time.Second
	// lockDelay is the shortest that Consul takes, since 0 means 15 s. None is needed: each of a leader's writes checks its session.
	lockDelay      = time.Millisecond
	destroyTimeout = 2 * time.Second
)

type lease struct {
	consul  *consul
	session string
	life    context.Context
	end     context.CancelFunc
}

func (c *consul) NewLease(ctx context.Context, ttl time.Duration) (store.Lease, error) {
	ctx, cancel := c.bounded(ctx, requestTimeout)
	defer cancel()
	ttl = max(ttl, minTTL)
	session, _, err := c.client.Session().CreateNoChecks(&api.SessionEntry{
		Name: "netreap", TTL: ttl.String(), Behavior: api.SessionBehaviorDelete, LockDelay: lockDelay,
	}, writing(ctx))
	if err != nil {
		return nil, c.explain("starting a session", err)
	}
	l := &lease{consul: c, session: session}
	l.life, l.end = context.WithCancel(c.life)
	go l.renew(ttl)
	return l, nil
}

// renew ends the lease when Consul has forgotten the session, or has not renewed it for ttl.
func (l *lease) renew(ttl time.Duration) {
	defer l.end()
	expiry := time.AfterFunc(ttl, l.end)
	defer expiry.Stop()
	for wait := ttl / 3; pause.For(l.life, wait); {
		sent := time.Now()
		ctx, cancel := context.WithTimeout(l.life, ttl/3)
		entry, _, err := l.consul.client.Session().Renew(l.session, writing(ctx))
		cancel()
		switch {
		case err != nil:
			l.consul.log.Debug("The Consul session was not renewed", "error", l.consul.explain("renewing", err))
			wait = time.Second
		case entry == nil:
			return
		default:
			expiry.Reset(ttl - time.Since(sent))
			wait = ttl / 3
		}
	}
}

func (l *lease) Done() <-chan struct{} { return l.life.Done() }

func (l *lease) Close() {
	l.end()
	ctx, cancel := context.WithTimeout(l.consul.life, destroyTimeout)
	defer cancel()
	if _, err := l.consul.client.Session().Destroy(l.session, writing(ctx)); err != nil {
		l.consul.log.Debug("The Consul session is left to expire", "error", l.consul.explain("destroying", err))
	}
}

func (l *lease) lock(key string, value []byte) *api.KVTxnOp {
	return &api.KVTxnOp{Verb: api.KVLock, Key: key, Value: value, Session: l.session}
}

func (l *lease) Put(ctx context.Context, key string, value []byte) error {
	for l.life.Err() == nil {
		// The delete frees the key from an earlier session, so only that session's lock delay can conflict.
		_, err := l.consul.transact(ctx, &api.KVTxnOp{Verb: api.KVDelete, Key: key}, l.lock(key, value))
		if !errors.Is(err, store.ErrConflict) || !pause.For(ctx, 10*lockDelay) {
			return l.consul.explain(fmt.Sprintf("writing %q", key), err)
		}
	}
	return store.ErrLeaseLost
}

func (l *lease) Campaign(ctx context.Context, election string, candidate []byte) (store.Writer, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.life, cancel)()
	for {
		_, err := l.consul.transact(ctx, l.lock(election, candidate))
		if err == nil && l.life.Err() == nil {
			won := &leader{lease: l, key: election}
			go won.watchKey()
			return won, nil
		}
		if errors.Is(err, store.ErrConflict) {
			pause.For(ctx, 10*lockDelay)
			err = l.consul.awaitHolder(ctx, election, func(session string) bool { return session == "" })
		}
		if l.life.Err() != nil {
			err = store.ErrLeaseLost
		}
		if err != nil {
			return nil, l.consul.explain(fmt.Sprintf("campaigning for %q", election), err)
		}
	}
}

// awaitHolder returns once the session that holds key, "" for none, is a wanted one.
func (c *consul) awaitHolder(ctx context.Context, key string, wanted func(session string) bool) error {
	for index := uint64(0); ; {
		pair, meta, err := c.client.KV().Get(key, query(ctx, index))
		if err != nil {
			return err
		}
		if pair == nil && wanted("") || pair != nil && wanted(pair.Session) {
			return nil
		}
		index = max(meta.LastIndex, 1)
	}
}

// leader writes while its session holds the election's key.
type leader struct {
	lease *lease
	key   string
}

func (l *leader) Commit(ctx context.Context, conditions []store.Condition, ops []store.Op) error {
	if l.lease.life.Err() != nil {
		return store.ErrLeaseLost
	}
	fence := api.KVTxnOps{{Verb: api.KVCheckSession, Key: l.key, Session: l.lease.session}}
	return l.lease.consul.commit(ctx, fence, conditions, ops)
}

// watchKey ends the lease when the key is taken away.
func (l *leader) watchKey() {
	defer l.lease.end()
	other := func(session string) bool { return session != l.lease.session }
	for l.lease.consul.awaitHolder(l.lease.life, l.key, other) != nil {
		if !pause.For(l.lease.life, time.Second) {
			return
		}
	}
}
