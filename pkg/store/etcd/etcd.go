// Package etcd implements store.Store on etcd.
package etcd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/singleflight"
	"google.golang.org/grpc"

	"github.com/netreap/netreap/pkg/redact"
	"github.com/netreap/netreap/pkg/store"
)

// Kind is etcd's name in settings.
const Kind = "etcd"

const (
	requestTimeout = 10 * time.Second
	pageSize       = 2000
)

type etcd struct {
	log    *slog.Logger
	config *clientv3.Config
	// life ends at Close.
	life context.Context
	stop context.CancelFunc

	dialing   singleflight.Group
	connected atomic.Pointer[clientv3.Client]
	locks     agentLocks
	renewals  renewals
}

// Open takes cilium-agent's etcd options. It connects on first use.
func Open(log *slog.Logger, options map[string]string) (store.Store, error) {
	config, err := configure(options)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", store.ErrSettings, err)
	}
	e := &etcd{log: log, config: config, locks: agentLocks{options: options}}
	e.life, e.stop = context.WithCancel(context.Background())
	config.Context = e.life
	config.DialOptions = append(config.DialOptions, grpc.WithChainStreamInterceptor(e.renewals.intercept))
	return e, nil
}

func (*etcd) Kind() string { return Kind }

// Limits are etcd's defaults, less room for the request's framing.
func (*etcd) Limits() store.Limits { return store.Limits{Ops: 128, Bytes: 1536<<10 - 8<<10} }

func (e *etcd) Close() {
	e.stop()
	e.locks.close()
}

// client makes the client on first use, because making one logs in to etcd.
func (e *etcd) client(ctx context.Context) (*clientv3.Client, error) {
	if client := e.connected.Load(); client != nil {
		// After Close the client goes on working for a moment, but must not be used.
		return client, e.life.Err()
	}
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case result := <-e.dialing.DoChan("", func() (any, error) { return nil, e.dial() }):
		return e.connected.Load(), result.Err
	}
}

func (e *etcd) dial() error {
	if e.connected.Load() != nil {
		return nil
	}
	client, err := clientv3.New(*e.config)
	if err != nil {
		return err
	}
	e.connected.Store(client)
	context.AfterFunc(e.life, func() { _ = client.Close() })
	return nil
}

// call runs one request, and names the server and the action in its error.
func (e *etcd) call(ctx context.Context, action string, request func(context.Context, *clientv3.Client) error) error {
	ctx, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), requestTimeout)
	defer cancel()
	client, err := e.client(ctx)
	if err == nil {
		err = request(ctx, client)
	}
	return e.explain(action, err)
}

func (e *etcd) explain(action string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, rpctypes.ErrPermissionDenied):
		err = store.ErrDenied
	case errors.Is(err, rpctypes.ErrAuthFailed), errors.Is(err, rpctypes.ErrUserEmpty), errors.Is(err, rpctypes.ErrInvalidAuthToken):
		err = fmt.Errorf("%w: check the username and password in etcd.config: %w", store.ErrDenied, err)
	case errors.Is(err, rpctypes.ErrLeaseNotFound):
		err = store.ErrLeaseLost
	case errors.Is(err, rpctypes.ErrNoSpace):
		err = fmt.Errorf("%w: %s", store.ErrFull, store.FullRemedy)
	case errors.Is(err, context.DeadlineExceeded):
		err = fmt.Errorf("no answer: %w", err)
	}
	members := make([]string, len(e.config.Endpoints))
	for i, endpoint := range e.config.Endpoints {
		members[i] = redact.Address(endpoint)
	}
	return fmt.Errorf("etcd at %s: %s: %w", strings.Join(members, ","), action, err)
}

func entryOf(kv *mvccpb.KeyValue) store.Entry {
	return store.Entry{Key: string(kv.Key), Value: kv.Value, Revision: uint64(kv.ModRevision)}
}

func (e *etcd) Get(ctx context.Context, key string) (entry store.Entry, err error) {
	err = e.call(ctx, fmt.Sprintf("reading %q", key), func(ctx context.Context, client *clientv3.Client) error {
		response, err := client.Get(ctx, key)
		if err != nil {
			return err
		}
		if len(response.Kvs) == 0 {
			return store.ErrNotFound
		}
		entry = entryOf(response.Kvs[0])
		return nil
	})
	return entry, err
}

func (e *etcd) List(ctx context.Context, prefix string) ([]store.Entry, uint64, error) {
	for {
		entries, revision, err := e.listPages(ctx, prefix)
		if !errors.Is(err, rpctypes.ErrCompacted) {
			return entries, revision, err
		}
	}
}

// listPages reads every page at the revision of the first.
func (e *etcd) listPages(ctx context.Context, prefix string) ([]store.Entry, uint64, error) {
	var entries []store.Entry
	var revision int64
	for from := max(prefix, "\x00"); ; from = entries[len(entries)-1].Key + "\x00" {
		var page *clientv3.GetResponse
		err := e.call(ctx, fmt.Sprintf("listing %q", prefix), func(ctx context.Context, client *clientv3.Client) (err error) {
			page, err = client.Get(ctx, from, clientv3.WithRange(clientv3.GetPrefixRangeEnd(prefix)),
				clientv3.WithLimit(pageSize), clientv3.WithRev(revision))
			return err
		})
		if err != nil {
			return nil, 0, err
		}
		if revision == 0 {
			revision = page.Header.Revision
		}
		for _, kv := range page.Kvs {
			entries = append(entries, entryOf(kv))
		}
		if !page.More {
			return entries, uint64(revision), nil
		}
	}
}

func (e *etcd) Commit(ctx context.Context, conditions []store.Condition, ops []store.Op) error {
	return e.commit(ctx, nil, conditions, ops)
}

// commit is also conditional on the leader's key, if there is a leader.
func (e *etcd) commit(ctx context.Context, fence *leader, conditions []store.Condition, ops []store.Op) error {
	var checks []clientv3.Cmp
	var then, otherwise []clientv3.Op
	if fence != nil {
		checks = append(checks, clientv3.Compare(clientv3.CreateRevision(fence.key), "=", fence.created))
		otherwise = append(otherwise, clientv3.OpGet(fence.key))
	}
	for _, c := range conditions {
		checks = append(checks, clientv3.Compare(clientv3.ModRevision(c.Key), "=", int64(c.Revision)))
	}
	action := "checking revisions"
	for i, op := range ops {
		if i == 0 {
			action = fmt.Sprintf("writing %q", op.Key)
		}
		if op.Delete {
			then = append(then, clientv3.OpDelete(op.Key))
		} else {
			then = append(then, clientv3.OpPut(op.Key, string(op.Value)))
		}
	}
	return e.call(ctx, action, func(ctx context.Context, client *clientv3.Client) error {
		response, err := client.Txn(ctx).If(checks...).Then(then...).Else(otherwise...).Commit()
		if err != nil || response.Succeeded {
			return err
		}
		if fence != nil {
			if kvs := response.Responses[0].GetResponseRange().Kvs; len(kvs) == 0 || kvs[0].CreateRevision != fence.created {
				return store.ErrLeaseLost
			}
		}
		return store.ErrConflict
	})
}
