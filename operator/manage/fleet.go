package manage

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

// Fleet is what a cluster's operators have published.
type Fleet struct {
	// Reports are sorted by name. One that is unreadable has only a name and an Error.
	Reports []report.Node
	// Silent names the nodes that are registered and have no report.
	Silent []string
	// Leader is nil if there is none.
	Leader *report.Leader
}

// Fleet reads the reports.
func (a *Agents) Fleet(ctx context.Context) (*Fleet, error) {
	published, _, err := a.List(ctx, a.Cluster.Reports())
	if err != nil {
		return nil, err
	}
	registered, _, err := a.List(ctx, a.Cluster.Nodes())
	if err != nil {
		return nil, err
	}
	fleet := &Fleet{}
	if entry, err := a.Get(ctx, a.Cluster.LeaderReport()); err == nil {
		if json.Unmarshal(entry.Value, &fleet.Leader) != nil {
			fleet.Leader = &report.Leader{Findings: []string{"the leader's report is unreadable"}}
		}
	} else if !errors.Is(err, store.ErrNotFound) {
		return nil, err
	}
	reports, silent := byName(a.Cluster.Reports(), published), byName(a.Cluster.Nodes(), registered)
	for _, name := range slices.Sorted(maps.Keys(reports)) {
		var node report.Node
		if err := json.Unmarshal(reports[name].Value, &node); err != nil {
			node = report.Node{Error: "its report is unreadable: " + err.Error()}
		}
		node.Name = name
		fleet.Reports = append(fleet.Reports, node)
		delete(silent, name)
	}
	fleet.Silent = slices.Sorted(maps.Keys(silent))
	return fleet, nil
}
