package overview

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

// ReadLeader returns the leader's report, or nil if there is no leader.
func ReadLeader(ctx context.Context, kv store.Getter, cluster keys.Cluster) (leader *report.Leader, err error) {
	entry, err := kv.Get(ctx, cluster.LeaderReport())
	if err == nil {
		err = json.Unmarshal(entry.Value, &leader)
	}
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, fmt.Errorf("reading the leader's report: %w", err)
	}
	return leader, nil
}
