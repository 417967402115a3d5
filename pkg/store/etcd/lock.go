package etcd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/cilium/cilium/pkg/kvstore"

	"github.com/netreap/netreap/pkg/store"
)

// agentLocks takes locks through Cilium's own client, so that they are sure to be the same locks that an agent takes.
type agentLocks struct {
	options map[string]string

	mu      sync.Mutex
	backend kvstore.BackendOperations
}

func (a *agentLocks) open(life context.Context) (kvstore.BackendOperations, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.backend != nil {
		return a.backend, nil
	}
	// Cilium waits for ever for a missing file, and refuses an option that it does not know.
	config, err := configure(a.options)
	if err != nil {
		return nil, err
	}
	options := map[string]string{
		kvstore.EtcdAddrOption:   config.Endpoints[0],
		kvstore.EtcdOptionConfig: a.options[kvstore.EtcdOptionConfig],
		// A lock takes several requests, so the default of 20 a second would undercut --identity-gc-rate.
		kvstore.EtcdRateLimitOption: "1000",
	}
	backend, failure := kvstore.NewClient(life, slog.New(slog.DiscardHandler), Kind, options,
		kvstore.ExtraOptions{NoLockQuorumCheck: true, NoEndpointStatusChecks: true})
	if backend == nil {
		return nil, <-failure
	}
	a.backend = backend
	return backend, nil
}

func (a *agentLocks) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.backend != nil {
		a.backend.Close()
		a.backend = nil
	}
}

func (e *etcd) LockAsAgent(ctx context.Context, path string) (func(), error) {
	action := fmt.Sprintf("locking %q", path)
	// Cilium's client waits for an absent server, and does not say why.
	if _, err := e.Get(ctx, path); err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, err
	}
	backend, err := e.locks.open(e.life)
	if err != nil {
		return nil, e.explain(action, err)
	}
	lock, err := kvstore.LockPath(ctx, e.log, backend, path)
	if err != nil {
		return nil, e.explain(action, err)
	}
	return func() {
		ctx, cancel := context.WithTimeout(e.life, requestTimeout)
		defer cancel()
		if err := lock.Unlock(ctx); err != nil {
			e.log.Warn("A lock in etcd was not released", "path", path, "error", err)
		}
	}, nil
}
