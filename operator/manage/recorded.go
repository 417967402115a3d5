package manage

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/netreap/netreap/pkg/flow"
	"github.com/netreap/netreap/pkg/flow/impact"
	"github.com/netreap/netreap/pkg/overview"
)

// recorded is the cluster's connections, with all that it takes to judge them.
type recorded struct {
	*flow.Cluster
	fleet    overview.Fleet
	coverage flow.Coverage
	stores   overview.Stores

	// Survey.site sets the fields below.
	site   *impact.Site
	stored overview.Policies
	// unknown says how the nodes' rules may differ from the stored policies.
	unknown []string
}

// recorded reads only the records and the nodes' reports.
func (s *Survey) recorded(ctx context.Context) (*recorded, error) {
	stores, fleet, err := s.Stores(ctx)
	if err != nil {
		return nil, err
	}
	cluster, err := flow.Read(ctx, stores.KV, flow.Keys(stores.Cluster))
	if err != nil {
		return nil, err
	}
	return &recorded{Cluster: cluster, fleet: fleet, stores: stores, coverage: cluster.Coverage(fleet.Reports, fleet.Silent, time.Now())}, nil
}

func (r *recorded) isOff() bool { return r.IsOff(r.fleet.Reports, r.coverage) }

// site adds the stored policies and the running workloads to r. If idle is not nil, it supplies the jobs that are between runs.
func (s *Survey) site(ctx context.Context, r *recorded, idle func(running []overview.Workload) []overview.Workload) error {
	identities, err := s.identitiesIn(ctx, r.stores)
	if err != nil {
		return err
	}
	if r.stored, err = s.storedIn(ctx, r.stores); err != nil {
		return err
	}
	workloads := identities.Running
	r.unknown = r.stored.Unknown(workloads)
	if why := r.stored.Unsure(r.fleet); why != "" {
		r.unknown = append(r.unknown, "the nodes may enforce other rules than those that are judged by: "+why)
	}
	if idle != nil {
		workloads = slices.Concat(workloads, idle(workloads))
	}
	r.site = impact.NewSite(r.Cluster, workloads, overview.NewLayout(r.fleet), time.Now())
	return nil
}

// watched says for how long, and on how many nodes, connections have been recorded.
func watched(c flow.Coverage) string {
	if c.Since.IsZero() {
		return "Nothing has been recorded."
	}
	return fmt.Sprintf("Recorded for %s, since %s. %d of %d nodes record now.", flow.Span(time.Since(c.Since)), flow.Stamp(c.Since), c.Recording, c.Recording+len(c.Uncovered))
}

// ago says how long ago t was, briefly enough for a table.
func ago(t time.Time) string { return flow.Span(time.Since(t)) + " ago" }
