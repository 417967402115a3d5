//go:build faults

package faults

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/test/lab"
)

// advance writes to etcd, at least once, until its revision is above past.
func (i injection) advance(ctx context.Context, past int64) (revision int64, err error) {
	for revision <= past && err == nil {
		var response *clientv3.PutResponse
		if response, err = i.Etcd.Put(ctx, "faults/clock", ""); err == nil {
			revision = response.Header.Revision
		}
	}
	return revision, err
}

// compact takes away the history that a node missed, while its connections were broken.
func (i injection) compact(ctx context.Context) error {
	return i.cut(ctx, reject, []uint16{lab.EtcdPort}, func() error {
		pause.For(ctx, i.length)
		revision, err := i.advance(ctx, 0)
		if err == nil {
			_, err = i.Etcd.Compact(ctx, revision, clientv3.WithCompactPhysical())
		}
		return err
	})
}

// restore takes etcd back to a copy of its data, and so to a lower revision than its watchers have seen.
func (i injection) restore(ctx context.Context) error {
	data := i.EtcdData()
	err := errors.Join(i.EtcdServer.Pause(), i.shell(ctx, i.Hub, "rm -rf %[1]s.old; cp -a --sparse=always %[1]s %[1]s.old", data), i.EtcdServer.Resume())
	if err != nil {
		return err
	}
	pause.For(ctx, i.length)
	head, err := i.advance(ctx, 0)
	if err == nil {
		head, err = i.advance(ctx, head+100)
	}
	// The copy has the nodes' old reports, which agree with its old policies.
	for _, node := range i.Nodes {
		i.expose(node, ownProbes)
	}
	err = errors.Join(err, i.EtcdServer.Kill(), i.shell(ctx, i.Hub, "rm -r %[1]s; mv %[1]s.old %[1]s", data), i.EtcdServer.Start(ctx))
	if err != nil {
		return err
	}
	pause.For(ctx, i.length)
	// Cilium's own watches see nothing until the revision is back where it was.
	_, err = i.advance(ctx, head+50)
	return err
}

// wipe deletes every policy at once, and puts them back after the step's length.
func (i injection) wipe(ctx context.Context) error {
	i.policies.mu.Lock()
	defer i.policies.mu.Unlock()
	return i.leaveOnly(ctx, nil)
}

// wipeAllButOne leaves the prefix not empty, so that only the limit on removals stands in the way.
func (i injection) wipeAllButOne(ctx context.Context) error {
	const survivor = "filler-0"
	i.policies.mu.Lock()
	defer i.policies.mu.Unlock()
	return i.leaveOnly(ctx, map[string]string{survivor: i.policies.wanted()[survivor]})
}

// wipeFew first deletes policies properly, until the ten that are left are within the limit on removals.
func (i injection) wipeFew(ctx context.Context) error {
	i.policies.mu.Lock()
	defer i.policies.mu.Unlock()
	// A plain deletion that a node had yet to carry out would be counted against the few that are left, and rightly held.
	if err := i.awaitReports(ctx); err != nil {
		i.result.breach(converges, "before `netreap policy delete`: %v", err)
	}
	if err := i.netreapPolicy(ctx, slices.AppendSeq([]string{"delete", "--ignore-not-found"}, maps.Keys(i.policies.spare()))...); err != nil {
		return err
	}
	if err := i.awaitReports(ctx); err != nil {
		i.result.breach(converges, "after `netreap policy delete`: %v", err)
	}
	return i.leaveOnly(ctx, nil)
}

// leaveOnly makes the store hold only some policies for the step's length. The caller holds the policies' lock.
func (i injection) leaveOnly(ctx context.Context, some map[string]string) error {
	p := i.policies
	if err := i.insist(ctx, func() error { return p.write(ctx, maps.Clone(some)) }); err != nil {
		return err
	}
	pause.For(ctx, i.length)
	return i.insist(ctx, func() error { return p.write(ctx, p.wanted()) })
}

// burst creates and deletes a policy 1,000 times. A delete follows half a
// millisecond behind its put, and does not wait for the answer.
func (i injection) burst(ctx context.Context) error {
	const writers, each = 20, 50
	value := []byte(allow(job("web"), job("friend"), burstPort))
	var all errgroup.Group
	for writer := range writers {
		key := fmt.Sprint(prefix, "burst-", writer%4)
		once := func() error {
			put := make(chan error)
			go func() { put <- i.policies.store.commit(ctx, store.Op{Key: key, Value: value}) }()
			time.Sleep(500 * time.Microsecond)
			return errors.Join(i.policies.store.commit(ctx, store.Op{Key: key, Delete: true}), <-put)
		}
		all.Go(func() (err error) {
			for n := 0; n < each && err == nil; n++ {
				err = i.insist(ctx, once)
			}
			return err
		})
	}
	return all.Wait()
}
