package manage

import (
	"context"

	"github.com/netreap/netreap/pkg/overview"
)

// Fleet reads what the cluster's operators have published.
func (a *Agents) Fleet(ctx context.Context) (overview.Fleet, error) {
	return overview.Stores{KV: a.Store, Cluster: a.Cluster}.Fleet(ctx)
}
