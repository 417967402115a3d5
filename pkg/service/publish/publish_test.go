package publish

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/service"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/test/servers"
)

const keys = service.Keys("default")

func instances(from, to int, health service.Health) map[service.Name][]service.Instance {
	all := map[service.Name][]service.Instance{}
	for n := from; n < to; n++ {
		all[service.Name{Namespace: "shop", Service: fmt.Sprint("s", n)}] = []service.Instance{{Allocation: "1", Node: "a", Health: health}}
	}
	return all
}

func TestNoKeyIsLeftBehindAndNoneIsWrittenTwice(t *testing.T) {
	servers.EachStore(t, func(t *testing.T, s store.Store) {
		ctx, record := t.Context(), service.Published{NomadID: "id"}
		load := func() *Node {
			n, err := Load(ctx, s, keys, "a")
			require.NoError(t, err)
			return n
		}
		list := func() []store.Entry {
			entries, _, err := s.List(ctx, keys.All())
			require.NoError(t, err)
			return entries
		}
		require.NoError(t, load().Store(ctx, s, record, instances(0, 200, service.Healthy)))
		require.NoError(t, load().Store(ctx, s, record, instances(150, 210, service.Healthy)))
		before := list()
		require.Len(t, before, 60+1)
		node := load()
		require.NoError(t, node.Store(ctx, s, record, instances(150, 210, service.Healthy)))
		assert.Equal(t, before, list())

		away := store.Condition{Key: keys.Running("a")}
		require.NoError(t, load().Store(ctx, s, record, instances(150, 210, service.Stopping), away))
		assert.ErrorIs(t, node.Store(ctx, s, record, instances(150, 210, service.Failing)), store.ErrConflict, "the node must notice the leader's write")

		require.NoError(t, s.Commit(ctx, nil, []store.Op{{Key: away.Key, Value: []byte("{}")}}))
		assert.ErrorIs(t, load().Store(ctx, s, record, nil, away), store.ErrConflict, "the leader must leave a node that is back alone")
		require.NoError(t, load().Store(ctx, s, record, nil))
		assert.Len(t, list(), 2)
	})
}

// feeding shows each write to a Feed, as a watch would.
type feeding struct {
	store.Writer
	folder string
	feed   service.Feed
}

func (f *feeding) Commit(ctx context.Context, conditions []store.Condition, ops []store.Op) error {
	var update store.Update
	for _, op := range ops {
		if mine := strings.HasPrefix(op.Key, f.folder); mine && op.Delete {
			update.Deleted = append(update.Deleted, op.Key)
		} else if mine {
			update.Entries = append(update.Entries, store.Entry{Key: op.Key, Value: op.Value})
		}
	}
	f.feed = f.feed.Apply(f.folder, update)
	return f.Writer.Commit(ctx, conditions, ops)
}

func TestCallersBelieveARemovalAtOnce(t *testing.T) {
	servers.EachStore(t, func(t *testing.T, s store.Store) {
		to := &feeding{Writer: s, folder: keys.Instances(service.Name{Namespace: "shop", Service: "s0"})}
		node, err := Load(t.Context(), s, keys, "a")
		require.NoError(t, err)
		require.NoError(t, node.Store(t.Context(), to, service.Published{}, instances(0, 1, service.Healthy)))
		require.Len(t, to.feed.Instances(), 1)
		require.NoError(t, node.Store(t.Context(), to, service.Published{}, nil))
		assert.Empty(t, to.feed.Instances())
	})
}
