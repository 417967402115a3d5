package manage

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/netreap/netreap/pkg/flow"
	"github.com/netreap/netreap/pkg/flow/impact"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/report"
)

// gapsShown is how many of the latest gaps are named as text.
const gapsShown = 5

// recorded is the cluster's connections, with all that it takes to judge them.
type recorded struct {
	*flow.Cluster
	fleet    overview.Fleet
	coverage flow.Coverage
	// stores and site are set by Survey.site.
	stores overview.Stores
	site   *impact.Site
	stored overview.Policies
	// unknown names the workloads whose own policies are not among those.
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

// isOff says that no node records, or has.
func (r *recorded) isOff() bool {
	return r.coverage.Since.IsZero() && len(r.Unreadable) == 0 && !slices.ContainsFunc(r.fleet.Reports, func(n report.Node) bool { return n.Flows != nil })
}

// site adds the stored policies and the workloads: those that run, and the idle ones if the caller has asked Nomad for those.
func (s *Survey) site(ctx context.Context, r *recorded, idle func(running []overview.Workload) []overview.Workload) error {
	identities, err := r.stores.Identities(ctx)
	if err != nil {
		return err
	}
	if r.stored, err = s.storedIn(ctx, r.stores); err != nil {
		return err
	}
	workloads := identities.Running
	r.unknown = r.stored.Unknown(workloads)
	if idle != nil {
		workloads = slices.Concat(workloads, idle(workloads))
	}
	r.site = impact.NewSite(r.Cluster, workloads, overview.NewLayout(r.fleet), time.Now())
	return nil
}

// watched says for how long.
func watched(c flow.Coverage) string {
	if c.Since.IsZero() {
		return "Nothing has been recorded."
	}
	return fmt.Sprintf("Recorded for %s, since %s. %d of %d nodes record now.", flow.Span(time.Since(c.Since)), flow.Stamp(c.Since), c.Recording, c.Recording+len(c.Uncovered))
}

// holes names what the records may lack since that time.
func holes(c flow.Coverage, since time.Time) (lines []string) {
	for _, u := range c.Uncovered[:min(len(c.Uncovered), gapsShown)] {
		lines = append(lines, "not covered: "+u.String())
	}
	gaps := slices.DeleteFunc(slices.Clone(c.Gaps), func(g flow.NodeGap) bool { return g.To.Before(since.Truncate(time.Second)) })
	slices.SortStableFunc(gaps, func(a, b flow.NodeGap) int { return b.To.Compare(a.To) })
	for _, g := range gaps[:min(len(gaps), gapsShown)] {
		lines = append(lines, "a gap: "+g.String())
	}
	if more := len(c.Uncovered) + len(gaps) - len(lines); more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more nodes or gaps, which `netreap flows -o json` lists", more))
	}
	return lines
}

// ago is for a table.
func ago(t time.Time) string { return flow.Span(time.Since(t)) + " ago" }
