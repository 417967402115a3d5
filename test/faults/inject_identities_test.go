//go:build faults

package faults

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/netreap/netreap/pkg/identities"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/test/lab"
)

// churnIdentities leaves more identities unused at once than the limit on removals would let go.
func (i injection) churnIdentities(ctx context.Context) error {
	const runs, id = 16, "dispatched"
	left := func() (int, error) {
		all, err := plainEtcd{i.Etcd}.list(ctx, identities.Prefix+"id/")
		return len(slices.DeleteFunc(all, func(e store.Entry) bool { return !bytes.Contains(e.Value, []byte("job_id="+id+"/")) })), err
	}
	if err := i.Dispatch(ctx, lab.Job{ID: id, Namespace: namespace}, runs); err != nil {
		return err
	}
	over := time.Now()
	most, err := left()
	if err != nil || most == 0 {
		return errors.Join(err, errors.New("the runs left no identity"))
	}
	i.within(ctx, over, "the runs' identities", func() error {
		if leader, _ := i.leader(ctx); len(leader.Holds) > 0 {
			i.result.breach(harmShows, "routine churn needs a person: the leader holds %s", leader.Holds[0])
		}
		n, err := left()
		if err == nil && n > 0 {
			return fmt.Errorf("%d are left", n)
		}
		return err
	})
	i.note("%d identities after the last of %d runs, and none %.1f s later", most, runs, time.Since(over).Seconds())
	return nil
}

// loseClaims deletes the keys by which agents claim their identities, which are too few for the limit on removals.
// The round's audit finds any identity that is removed.
func (i injection) loseClaims(ctx context.Context) error {
	const reason = "lost its agents' keys"
	lost, err := i.Etcd.Delete(ctx, identities.Prefix+"value/", clientv3.WithPrefix(), clientv3.WithPrevKV())
	if err != nil {
		return err
	}
	caused := time.Now()
	putBack := func() (err error) {
		for _, kv := range lost.PrevKvs {
			_, failed := i.Etcd.Put(ctx, string(kv.Key), string(kv.Value), clientv3.WithLease(clientv3.LeaseID(kv.Lease)))
			err = errors.Join(err, failed)
		}
		return err
	}
	// The leader allows the nodes' reports as long as the bound to catch up, before it gives the alarm.
	i.expect(ctx, caused.Add(bound), says{all: []string{reason}, alarm: true}, "status --cluster", "doctor")
	held := time.Since(caused)
	if err := putBack(); err != nil {
		return err
	}
	ended := time.Now()
	i.expect(ctx, ended, says{none: []string{reason}}, "status --cluster", "doctor", "policy status")
	i.note("%d claims lost, held and shown after %.1f s, clear %.1f s after their return", lost.Deleted, held.Seconds(), time.Since(ended).Seconds())
	return nil
}
