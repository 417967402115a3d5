package connect_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/test/servers"
)

func TestAFullEtcdIsNamedEvenToAUserWhoMayNotWrite(t *testing.T) {
	ctx, server := t.Context(), servers.StartEtcd(t, servers.Options{Auth: true, Quota: 1 << 20})
	_, err := server.Client.UserAdd(ctx, "reader", "right")
	require.NoError(t, err)
	root, reader := servers.Open(t, server.Settings), servers.Open(t, server.As("reader", "right"))
	_, before, err := root.List(ctx, "")
	require.NoError(t, errors.Join(err, store.CheckRoom(ctx, root), store.CheckRoom(ctx, reader)))
	_, after, err := root.List(ctx, "")
	require.NoError(t, err)
	require.Equal(t, before, after, "the check wrote something")

	for err == nil {
		err = root.Commit(ctx, nil, []store.Op{{Key: "filler", Value: make([]byte, 64<<10)}})
	}
	require.ErrorIs(t, err, store.ErrFull)
	require.ErrorContains(t, err, "etcdctl alarm disarm")
	require.ErrorIs(t, store.CheckRoom(ctx, reader), store.ErrFull)

	gone, err := server.Client.Delete(ctx, "filler")
	require.NoError(t, err)
	_, compacted := server.Client.Compact(ctx, gone.Header.Revision, clientv3.WithCompactPhysical())
	_, defragmented := server.Client.Defragment(ctx, server.URL)
	_, disarmed := server.Client.AlarmDisarm(ctx, &clientv3.AlarmMember{})
	require.NoError(t, errors.Join(compacted, defragmented, disarmed, store.CheckRoom(ctx, reader)))
}
