package services

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/cilium/hive/cell"

	"github.com/netreap/netreap/cells/internal/loop"
	"github.com/netreap/netreap/cells/kvstore"
	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/service"
	"github.com/netreap/netreap/pkg/store"
)

const (
	sweepInterval = 10 * time.Second
	// A user is gone when that many sweeps have not found it. A restarting agent lists its endpoints one by one.
	sweepsForUser = 3
	// A service with no user is followed for that many sweeps after its last look-up.
	sweepsForRow = 6
	// The nodes get that many sweeps to put their instances back into a kvstore that has lost them.
	sweepsForDoubt = 4
)

// follow keeps one watch for each row, so that the node hears of no other service's instances.
func (s *Services) follow(ctx context.Context, stores kvstore.Connection, health cell.Health) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	stops := map[service.Name]context.CancelFunc{}
	health.OK("Following")
	for {
		rows, changed := s.table.AllWatch(s.in.DB.ReadTxn())
		wanted := make(map[service.Name]bool, len(stops))
		for row := range rows {
			if wanted[row.Name] = true; stops[row.Name] == nil {
				watchCtx, stop := context.WithCancel(ctx)
				stops[row.Name] = stop
				running.Go(func() { s.watch(watchCtx, stores, row.Name, health, fail) })
			}
		}
		for name, stop := range stops {
			if !wanted[name] {
				stop()
				delete(stops, name)
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// watch follows one service's instances. If it is denied, it calls fail, which ends all the watches.
// It retries any other failure silently, since the directory's watch fails too and reports that.
func (s *Services) watch(ctx context.Context, stores kvstore.Connection, name service.Name, health cell.Health, fail func(error)) {
	folder := service.Keys(stores.Cluster).Instances(name)
	for backoff := (loop.Backoff{}); ; {
		err := stores.KV.Watch(ctx, folder, func(update store.Update) {
			if update.Full {
				health.OK("Following")
			}
			s.change(name, func(r Row) Row {
				if r.feed = r.feed.Apply(folder, update); update.Full {
					r.doubted = 0
				}
				return s.assembled(r)
			})
		})
		if errors.Is(err, store.ErrDenied) {
			fail(err)
		}
		if !pause.For(ctx, backoff.Next()) {
			return
		}
	}
}

// assembled is Row.assembled with the row's present listing. If that has gone, the row keeps its address until followDirectory removes it.
func (s *Services) assembled(r Row) Row {
	listing, found := s.in.Directory.find(r.Name)
	if !found {
		listing.Record.Address = r.Address
	}
	return r.assembled(listing)
}

// followDirectory gives each row its service's address, and removes one that has none.
func (s *Services) followDirectory(ctx context.Context, _ cell.Health) error {
	for {
		_, changed := s.in.Directory.table.AllWatch(s.in.DB.ReadTxn())
		s.changeAll(func(r *Row) *Row {
			listing, found := s.in.Directory.find(r.Name)
			if !found {
				return nil
			}
			if next := r.assembled(listing); next.Address != r.Address || !slices.Equal(next.Ports, r.Ports) {
				return &next
			}
			return r
		})
		select {
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}
}

// sweep lets go of the services that no running workload has looked up. A program may keep an address
// for as long as it runs, whatever DNS says, so no length of time ends a workload's use.
func (s *Services) sweep(ctx context.Context, _ cell.Health) error {
	for pause.For(ctx, sweepInterval) {
		running := s.workloads()
		s.changeAll(func(r *Row) *Row {
			listing, _ := s.in.Directory.find(r.Name)
			if next, keep := r.swept(running, listing); keep {
				return new(s.assembled(next))
			}
			return nil
		})
		if s.table.NumObjects(s.in.DB.ReadTxn()) < mostFollowed {
			s.setProblems("limit")
		}
	}
	return nil
}

// workloads has the addresses of the node's endpoints, and is nil while they are not known.
func (s *Services) workloads() map[netip.Addr]bool {
	txn := s.in.DB.ReadTxn()
	run, found, _ := s.in.Agent.Get()
	if listed, _ := s.in.Endpoints.Initialized(txn); !listed || !found || !s.in.Agent.Live(run.ID) {
		return nil
	}
	running := map[netip.Addr]bool{}
	for endpoint := range s.in.Endpoints.All(txn) {
		for _, text := range endpoint.Addresses {
			if address, err := netip.ParseAddr(text); err == nil && address.Is4() {
				running[address] = true
			}
		}
	}
	return running
}

// swept is the row after one sweep, or false if it is to go.
func (r Row) swept(running map[netip.Addr]bool, listing Listing) (Row, bool) {
	if !r.feed.Doubts {
		r.doubted = 0
	} else if !listing.Missing {
		if r.doubted++; r.doubted >= sweepsForDoubt {
			r.feed = r.feed.Settle()
		}
	}
	if r.unasked++; running == nil {
		return r, true
	}
	users := map[netip.Addr]int{}
	for user, missed := range r.users {
		if running[user] {
			users[user] = 0
		} else if missed+1 < sweepsForUser {
			users[user] = missed + 1
		}
	}
	if _, anyone := r.users[netip.Addr{}]; anyone {
		for user := range running {
			users[user] = 0
		}
	}
	r.users = users
	r.Loaded = r.Loaded && r.held()
	return r, r.held() || r.unasked < sweepsForRow
}
