package etcd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/netreap/netreap/pkg/store"
)

const (
	progressInterval = 5 * time.Second
	// maxBreaks is how many streams in a row may end within progressInterval before Watch gives up.
	maxBreaks = 3
)

func (e *etcd) Watch(ctx context.Context, prefix string, report func(store.Update)) error {
	for breaks := 1; ; breaks++ {
		entries, revision, err := e.List(ctx, prefix)
		if err != nil {
			return err
		}
		report(store.Update{Full: true, Entries: entries, Revision: revision})
		started := time.Now()
		err = e.follow(ctx, prefix, int64(revision), report)
		if time.Since(started) > progressInterval {
			breaks = 0
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if breaks == maxBreaks {
			return e.explain(fmt.Sprintf("watching %q", prefix), err)
		}
		e.log.Debug("Listing again, since the etcd watch ended", "prefix", prefix, "error", err)
	}
}

// follow reports the changes after seen, for as long as one stream provably
// works. It does not use the client's watcher, which resumes a broken stream
// unseen, even on a server that was restored in between.
func (e *etcd) follow(ctx context.Context, prefix string, seen int64, report func(store.Update)) error {
	ctx, cancel := context.WithCancelCause(clientv3.WithRequireLeader(ctx))
	defer cancel(nil)
	stream, err := pb.NewWatchClient(e.connected.Load().ActiveConnection()).Watch(ctx, grpc.MaxCallRecvMsgSize(math.MaxInt32))
	if err != nil {
		return err
	}
	// It starts at seen, not after: etcd reports no progress to a watch that starts in the future.
	err = stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{
		Key: []byte(max(prefix, "\x00")), RangeEnd: []byte(clientv3.GetPrefixRangeEnd(prefix)), StartRevision: seen,
	}}})
	if err != nil {
		return err
	}
	heard := make(chan struct{}, 1)
	go e.askForProgress(stream, heard)

	for {
		silence := time.AfterFunc(3*progressInterval, func() { cancel(errors.New("the member stopped answering")) })
		response, err := stream.Recv()
		silence.Stop()
		select {
		case heard <- struct{}{}:
		default:
		}
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err != nil:
			return err
		case response.CompactRevision != 0:
			return errors.New("the revision was compacted")
		case response.Canceled:
			return errors.New(response.CancelReason)
		case !response.Created && response.Header.Revision < seen:
			return fmt.Errorf("the revision fell from %d to %d", seen, response.Header.Revision)
		}
		if update := fold(response.Events, seen); update.Revision != 0 {
			seen = int64(update.Revision)
			report(update)
		}
	}
}

// askForProgress makes a stream prove that it works whenever it has been quiet for a while.
// The request travels with the next renewal of a lease, or alone if none comes.
func (e *etcd) askForProgress(stream pb.Watch_WatchClient, heard <-chan struct{}) {
	request := &pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}}
	quiet := func(d time.Duration, cutShort <-chan struct{}) bool {
		select {
		case <-stream.Context().Done():
			return false
		case <-heard:
			return false
		case <-time.After(d):
		case <-cutShort:
		}
		return true
	}
	for stream.Context().Err() == nil {
		if quiet(progressInterval, nil) && quiet(progressInterval, e.renewals.next()) && stream.Send(request) != nil {
			return
		}
	}
}

// fold keeps the last event of each key, among those after seen.
func fold(events []*mvccpb.Event, seen int64) store.Update {
	var update store.Update
	last := map[string]*mvccpb.Event{}
	for _, event := range events {
		if event.Kv.ModRevision > seen {
			last[string(event.Kv.Key)] = event
			update.Revision = uint64(event.Kv.ModRevision)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(last)) {
		if event := last[key]; event.Type == mvccpb.DELETE {
			update.Deleted = append(update.Deleted, key)
		} else {
			update.Entries = append(update.Entries, entryOf(event.Kv))
		}
	}
	return update
}
