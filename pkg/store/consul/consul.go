// Package consul implements store.Store on Consul's KV store. Single keys go
// through the transaction API, because a URL cannot name a key with "//" or "..".
package consul

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/netreap/netreap/pkg/store"
)

// Kind is Consul's name in settings.
const Kind = "consul"

// MaxValue is the size of the largest value. One that exceeds Limits must be the only op of its Commit.
const MaxValue = 512 << 10

const (
	requestTimeout = 10 * time.Second
	blockingWait   = time.Minute
	// Consul adds up to a sixteenth to the wait.
	blockingTimeout = blockingWait + blockingWait/16 + requestTimeout
)

type consul struct {
	log    *slog.Logger
	config *api.Config
	client *api.Client
	// life ends at Close.
	life context.Context
	stop context.CancelFunc
}

// Open takes cilium-agent's Consul options and the CONSUL_* environment. It sends no request.
func Open(log *slog.Logger, options map[string]string) (store.Store, error) {
	c := &consul{log: log, config: api.DefaultConfig()}
	var err error
	if c.client, err = newClient(c.config, options); err != nil {
		return nil, fmt.Errorf("%w: %w", store.ErrSettings, err)
	}
	c.life, c.stop = context.WithCancel(context.Background())
	return c, nil
}

func (*consul) Kind() string { return Kind }

// Limits keep a transaction within 512 KiB, once it is JSON with values in base64.
func (*consul) Limits() store.Limits { return store.Limits{Ops: 64, Bytes: 360 << 10} }

func (c *consul) Close() {
	c.stop()
	c.config.Transport.CloseIdleConnections()
}

func (c *consul) explain(action string, err error) error {
	if err == nil {
		return nil
	}
	if inURL, ok := errors.AsType[*url.Error](err); ok {
		err = inURL.Err
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("no answer: %w", err)
	}
	return fmt.Errorf("consul at %s://%s: %s: %w", c.config.Scheme, c.config.Address, action, err)
}

// bounded returns a context that ends after timeout, or when the store is closed.
func (c *consul) bounded(ctx context.Context, timeout time.Duration) (context.Context, func()) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	detach := context.AfterFunc(c.life, cancel)
	return ctx, func() { detach(); cancel() }
}

// query asks for a consistent answer, once the index has moved on from after.
func query(ctx context.Context, after uint64) *api.QueryOptions {
	return (&api.QueryOptions{RequireConsistent: true, WaitIndex: after, WaitTime: blockingWait}).WithContext(ctx)
}

func writing(ctx context.Context) *api.WriteOptions { return new(api.WriteOptions).WithContext(ctx) }

// transact runs ops. When the transaction is rolled back, the first op that failed gives the error.
func (c *consul) transact(ctx context.Context, ops ...*api.KVTxnOp) ([]*api.KVPair, error) {
	ctx, cancel := c.bounded(ctx, requestTimeout)
	defer cancel()
	ok, response, _, err := c.client.KV().Txn(ops, query(ctx, 0))
	switch {
	case err != nil:
		return nil, err
	case ok:
		return response.Results, nil
	case len(response.Errors) == 0 || response.Errors[0].OpIndex >= len(ops):
		return nil, errors.New("the transaction failed with no reason given")
	}
	return nil, refusal(ops[response.Errors[0].OpIndex], response.Errors[0].What)
}

// refusal reads only the ends of Consul's text, since the middle quotes the user's key.
func refusal(op *api.KVTxnOp, text string) error {
	switch {
	case strings.HasPrefix(text, "Permission denied"):
		return fmt.Errorf("%w for %q: check %s", store.ErrDenied, op.Key, api.HTTPTokenEnvName)
	case op.Verb == api.KVGet && strings.HasSuffix(text, "doesn't exist"):
		return store.ErrNotFound
	case op.Verb == api.KVCheckSession, strings.HasPrefix(text, "invalid session"):
		return store.ErrLeaseLost
	case op.Verb == api.KVCheckIndex, op.Verb == api.KVCheckNotExists, op.Verb == api.KVLock:
		return store.ErrConflict
	}
	return errors.New(text)
}

func entryOf(pair *api.KVPair) store.Entry {
	return store.Entry{Key: pair.Key, Value: pair.Value, Revision: pair.ModifyIndex}
}

func (c *consul) Get(ctx context.Context, key string) (store.Entry, error) {
	pairs, err := c.transact(ctx, &api.KVTxnOp{Verb: api.KVGet, Key: key})
	if err == nil && len(pairs) == 1 {
		return entryOf(pairs[0]), nil
	}
	if err == nil {
		// The key exists, and the ACL filter took it out of the answer.
		err = store.ErrDenied
	}
	return store.Entry{}, c.explain(fmt.Sprintf("reading %q", key), err)
}

func (c *consul) List(ctx context.Context, prefix string) ([]store.Entry, uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*requestTimeout)
	defer cancel()
	// With a check on both sides, a right that comes or goes meanwhile cannot pass for an empty list.
	if err := c.mayRead(ctx, prefix); err != nil {
		return nil, 0, err
	}
	return c.listAfter(ctx, prefix, 0)
}

func (c *consul) listAfter(ctx context.Context, prefix string, index uint64) ([]store.Entry, uint64, error) {
	ctx, cancel := c.bounded(ctx, blockingTimeout)
	defer cancel()
	pairs, meta, err := c.client.KV().List(prefix, query(ctx, index))
	if err == nil && meta.LastIndex == 0 {
		// An empty prefix answers 404, and so may a proxy or a wrong path.
		err = errors.New("the answer has no index, so it is not Consul's")
	}
	if err != nil {
		return nil, 0, c.explain(fmt.Sprintf("listing %q", prefix), err)
	}
	if err := c.mayRead(ctx, prefix); err != nil {
		return nil, 0, err
	}
	entries := make([]store.Entry, len(pairs))
	for i, pair := range pairs {
		entries[i] = entryOf(pair)
	}
	slices.SortFunc(entries, func(a, b store.Entry) int { return strings.Compare(a.Key, b.Key) })
	return entries, meta.LastIndex, nil
}

// mayRead checks the right to a prefix by reading it as a key. Consul refuses that read with 403, but answers a denied list as empty.
func (c *consul) mayRead(ctx context.Context, prefix string) error {
	if prefix == "" {
		return nil
	}
	ctx, cancel := c.bounded(ctx, requestTimeout)
	defer cancel()
	_, _, err := c.client.KV().Get(prefix, query(ctx, 0))
	return c.explain(fmt.Sprintf("listing %q", prefix), err)
}

func (c *consul) Commit(ctx context.Context, conditions []store.Condition, ops []store.Op) error {
	if len(ops) == 1 && len(ops[0].Value)+2*len(ops[0].Key) > c.Limits().Bytes &&
		(len(conditions) == 0 || len(conditions) == 1 && conditions[0].Key == ops[0].Key) {
		return c.explain(fmt.Sprintf("writing %q", ops[0].Key), c.putLarge(ctx, conditions, ops[0]))
	}
	return c.commit(ctx, nil, conditions, ops)
}

// commit appends the conditions and ops to txn, and runs it.
func (c *consul) commit(ctx context.Context, txn api.KVTxnOps, conditions []store.Condition, ops []store.Op) error {
	for _, condition := range conditions {
		verb := api.KVCheckIndex
		if condition.Revision == 0 {
			verb = api.KVCheckNotExists
		}
		txn = append(txn, &api.KVTxnOp{Verb: verb, Key: condition.Key, Index: condition.Revision})
	}
	action := "checking revisions"
	for i, op := range ops {
		if i == 0 {
			action = fmt.Sprintf("writing %q", op.Key)
		}
		verb := api.KVSet
		if op.Delete {
			verb = api.KVDelete
		}
		txn = append(txn, &api.KVTxnOp{Verb: verb, Key: op.Key, Value: op.Value})
	}
	if len(txn) == 0 {
		return nil
	}
	_, err := c.transact(ctx, txn...)
	return c.explain(action, err)
}

// putLarge writes a value that fits in a key but not in a transaction.
func (c *consul) putLarge(ctx context.Context, conditions []store.Condition, op store.Op) error {
	ctx, cancel := c.bounded(ctx, requestTimeout)
	defer cancel()
	pair := &api.KVPair{Key: op.Key, Value: op.Value}
	if len(conditions) == 0 {
		_, err := c.client.KV().Put(pair, writing(ctx))
		return err
	}
	pair.ModifyIndex = conditions[0].Revision
	ok, _, err := c.client.KV().CAS(pair, writing(ctx))
	if err == nil && !ok {
		return store.ErrConflict
	}
	return err
}
