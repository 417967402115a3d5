package services

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/cilium/hive/cell"

	"github.com/netreap/netreap/cells/kvstore"
	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/service"
	"github.com/netreap/netreap/pkg/service/publish"
	"github.com/netreap/netreap/pkg/service/resolver"
	"github.com/netreap/netreap/pkg/store"
)

const (
	// presenceGap is the least pause between two updates of the node's keys.
	// recheckInterval is how often they are read back, so that those lost in a wipe are written again.
	presenceGap     = 200 * time.Millisecond
	recheckInterval = time.Minute
	// handOverTime is how long a stopping operator goes on answering, while the agent loads the file that sends look-ups to the standbys.
	handOverTime = 300 * time.Millisecond
)

// followResolvers keeps a node's record through a wipe of the kvstore, since its workloads must still be answered.
func (s *Services) followResolvers(ctx context.Context, stores kvstore.Connection, health cell.Health) error {
	keys := service.Keys(stores.Cluster)
	state := service.NewState(keys)
	return stores.KV.Watch(ctx, keys.Resolvers(), func(update store.Update) {
		state.Apply(update)
		before, _, _ := s.others.Get()
		all := map[string]service.Resolver{}
		maps.Copy(all, before)
		for _, key := range update.Deleted {
			delete(all, key[len(keys.Resolvers()):])
		}
		for node, record := range all {
			if _, stored := state.Resolvers[node]; !stored {
				record.Away = true
				all[node] = record
			}
		}
		for node, record := range state.Resolvers {
			all[node] = record.Value
		}
		s.others.Set(all)
		health.OK("Watching")
	})
}

// publishPresence tells the cluster that this operator runs, where its resolver is, and which services work here.
func (s *Services) publishPresence(ctx context.Context, stores kvstore.Connection, health cell.Health) error {
	lease, err := stores.NewLease(ctx)
	if err != nil {
		return fmt.Errorf("starting the lease for services: %w", err)
	}
	defer lease.Close()
	keys, node := service.Keys(stores.Cluster), stores.NodeName
	put := func(ctx context.Context, key string, value []byte) error {
		return stores.KV.Commit(ctx, nil, []store.Op{{Key: key, Value: value}})
	}
	written := map[string][]byte{}
	ensure := func(write func(context.Context, string, []byte) error, key string, value []byte) (err error) {
		if _, known := written[key]; !known {
			entry, _ := stores.KV.Get(ctx, key) // One that cannot be read is written.
			written[key] = entry.Value
		}
		if !bytes.Equal(written[key], value) {
			written[key], err = value, write(ctx, key, value)
		}
		return err
	}
	// This key is always written: it may exist with the same value, but on the last operator's lease.
	written[keys.Running(node)] = nil
	recheck := time.NewTicker(recheckInterval)
	defer recheck.Stop()
	for {
		_, _, problemsChanged := s.problems.Get()
		own, listening, ownChanged := s.own.Get()
		others, known, othersChanged := s.others.Get()
		rows, rowsChanged := s.table.AllWatch(s.in.DB.ReadTxn())
		held := []service.Name{}
		for row := range rows {
			if row.Loaded {
				held = append(held, row.Name)
			}
		}
		err := ensure(lease.Put, keys.Running(node), publish.Encode(service.Running{Problems: s.Problems()}))
		if listening {
			err = errors.Join(err, ensure(put, keys.Held(node), publish.Encode(held)))
		}
		if listening && known && !others[node].Equal(own) && ctx.Err() == nil {
			// After a wipe, this is the first sign that the other keys are gone too.
			clear(written)
			err = errors.Join(err, put(ctx, keys.Resolvers()+node, publish.Encode(own)))
		}
		if err != nil {
			return fmt.Errorf("publishing the node's resolver: %w", err)
		}
		health.OK("Published")
		pause.For(ctx, presenceGap)
		select {
		case <-ctx.Done():
			return nil
		case <-lease.Done():
			return errors.New("the lease for services has ended")
		case <-problemsChanged:
		case <-ownChanged:
		case <-othersChanged:
		case <-rowsChanged:
		case <-recheck.C:
			clear(written)
		}
	}
}

// handOver sends the node's look-ups to its standbys, so that none waits for this resolver to time out. When the whole job stops,
// the standbys mark themselves away too. Then the agent refuses look-ups at once, and tasks turn to the host's name servers.
func (s *Services) handOver(out *sink, node string, own service.Resolver) {
	content := out.current()
	content.Resolvers, content.Standbys = content.Standbys, nil
	_, _ = out.write(content) // It reports its own failure.
	stores, connected, _ := s.in.Stores.Get()
	if !connected {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 3*handOverTime)
	defer cancel()
	keys := service.Keys(stores.Cluster)
	own.Away = true
	err := stores.KV.Commit(ctx, nil, []store.Op{{Key: keys.Resolvers() + node, Value: publish.Encode(own)}})
	pause.For(ctx, handOverTime)
	entries, _, errList := stores.KV.List(ctx, keys.Resolvers())
	if errors.Join(err, errList) != nil {
		return
	}
	state, all := service.NewState(keys), map[string]service.Resolver{}
	state.Apply(store.Update{Entries: entries})
	for name, record := range state.Resolvers {
		all[name] = record.Value
	}
	content.Resolvers = resolver.NewFleet(node, own, all).Standbys()
	_, _ = out.write(content)
}
