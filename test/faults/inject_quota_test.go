//go:build faults

package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/netreap/netreap/pkg/overview"
)

// fillEtcd writes until etcd is at its quota, and ends that by the remedy that the commands give.
func (i injection) fillEtcd(ctx context.Context) error {
	const filler, room = "faults/filler", 8 << 20
	places := []string{"policy status", "apply --wait", "status", "status --cluster", "doctor", "doctor on another node", "/readyz", "/metrics"}
	status, err := i.Etcd.Status(ctx, i.Etcd.Endpoints()[0])
	if err != nil {
		return err
	}
	usual := i.EtcdServer.Args
	i.EtcdServer.Args = append(slices.Clone(usual), fmt.Sprint("--quota-backend-bytes=", status.DbSize+room))
	err = i.EtcdServer.Restart(ctx)
	i.EtcdServer.Args = usual
	for err == nil {
		_, err = i.Etcd.Put(ctx, filler, strings.Repeat("x", 256<<10))
	}
	if !errors.Is(err, rpctypes.ErrNoSpace) {
		return err
	}

	caused := time.Now()
	// A node that must change its report loses it, and then looks like one whose operator has stopped.
	if _, err := i.Etcd.Delete(ctx, prefix+"filler-1"); err != nil {
		return err
	}
	if err := i.insist(ctx, func() error {
		if _, err := i.report(ctx, i.target); err == nil {
			return errors.New("the node still has a report")
		}
		return nil
	}); err != nil {
		return err
	}
	i.expect(ctx, caused, says{
		all: []string{"at its quota", "etcdctl defrag", "etcdctl alarm disarm"}, none: []string{"operator-not-running", "no-leader"}, alarm: true,
	}, places...)
	i.within(ctx, caused, "the page's data", func() error {
		cluster, err := getAPI[overview.Cluster](ctx, i.target, "/v1/cluster")
		if err == nil && cluster.StoreFull == "" {
			return errors.New("it does not name the quota")
		}
		return err
	})
	shown := time.Since(caused)

	gone, err := i.Etcd.Delete(ctx, filler)
	if err != nil {
		return err
	}
	if _, err := i.Etcd.Compact(ctx, gone.Header.Revision, clientv3.WithCompactPhysical()); err != nil {
		return err
	}
	if err := i.shell(ctx, i.Hub, "etcdctl defrag --cluster; etcdctl alarm disarm"); err != nil {
		return err
	}
	ended := time.Now()
	i.expect(ctx, ended, says{none: []string{"quota"}}, places...)
	i.note("seen everywhere by %.1f s, clear %.1f s after the remedy", shown.Seconds(), time.Since(ended).Seconds())
	// Later rounds need the usual quota.
	return i.EtcdServer.Restart(ctx)
}
