package etcd

import (
	"context"
	"time"

	"google.golang.org/grpc"

	"github.com/netreap/netreap/pkg/latest"
	"github.com/netreap/netreap/pkg/pause"
)

const (
	// A renewal waits until the wall clock is at a multiple of tick.
	tick = 250 * time.Millisecond
	// sameTick is how long after one renewal another may follow at once.
	sameTick = 10 * time.Millisecond
)

// renewals paces the renewals of a client's leases. Waking up costs an idle etcd far more than
// a request does, so all nodes renew on the same ticks, and quiet watches ask for progress then too.
type renewals struct {
	last latest.Value[time.Time]
}

// next is closed as the next renewal is sent.
func (r *renewals) next() <-chan struct{} {
	_, _, changed := r.last.Get()
	return changed
}

func (r *renewals) intercept(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	stream, err := open(ctx, desc, conn, method, options...)
	if err != nil || method != "/etcdserverpb.Lease/LeaseKeepAlive" {
		return stream, err
	}
	return pacedStream{stream, r}, nil
}

type pacedStream struct {
	grpc.ClientStream
	renewals *renewals
}

func (s pacedStream) SendMsg(message any) error {
	if last, _, _ := s.renewals.last.Get(); time.Since(last) > sameTick {
		pause.For(s.Context(), tick-time.Duration(time.Now().UnixNano())%tick)
		s.renewals.last.Set(time.Now())
	}
	return s.ClientStream.SendMsg(message)
}
