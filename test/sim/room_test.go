package sim_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

func TestALeaderAtRestFindsItsKVStoreFull(t *testing.T) {
	t.Parallel()
	s := newSite(t, 20)
	s.commit(putOp("web", allow("web", "friend")))
	s.restartOperator()
	s.awaitVerdicts(true, false)
	s.awaitCurrent()
	s.awaitLog("is the leader")

	_, err := pb.NewMaintenanceClient(s.etcd.Client.ActiveConnection()).Alarm(t.Context(),
		&pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: 1, Alarm: pb.AlarmType_NOSPACE})
	require.NoError(t, err)
	s.awaitLog("fault=store-full")
	s.requireVerdicts(t, true, false)

	_, err = s.etcd.Client.AlarmDisarm(t.Context(), &clientv3.AlarmMember{})
	require.NoError(t, err)
	s.awaitLog("A fault is over")
	s.eventually(func(c *assert.CollectT) { require.Empty(c, s.report(c).Faults) })
}
