package overview

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/ledger"
	"github.com/netreap/netreap/pkg/policy/catalog"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

// Reader is a store that can be read.
type Reader interface {
	store.Reader
	Kind() string
}

// Stores is where a cluster's state is. Each of its methods costs as much as the cluster is large.
type Stores struct {
	KV, PolicyStore Reader
	Cluster         keys.Cluster
	Sources         []ledger.Source
	// Variables, if set, is a Nomad namespace whose unfinished changes are named too. The mirror does not show them.
	Variables *catalog.Policies
}

// Fleet is what a cluster's operators have published.
type Fleet struct {
	// Reports are sorted by name. One that is unreadable has only a name and an Error.
	Reports []report.Node `json:"nodes"`
	// Silent names the nodes that are registered and have no report, except those in Drained.
	Silent []string `json:"silent"`
	// Drained names the nodes with no report that the leader vouches for: Nomad has drained them, and they run nothing.
	Drained []string `json:"drained,omitempty"`
	// Leader is nil if there is none.
	Leader *report.Leader `json:"leader"`
}

// Fleet reads the reports.
func (s Stores) Fleet(ctx context.Context) (Fleet, error) {
	fleet := Fleet{Reports: []report.Node{}, Silent: []string{}}
	published, _, err := s.KV.List(ctx, s.Cluster.Reports())
	if err != nil {
		return fleet, fmt.Errorf("reading the nodes' reports: %w", err)
	}
	registered, _, err := s.KV.List(ctx, s.Cluster.Nodes())
	if err != nil {
		return fleet, fmt.Errorf("reading the nodes' registrations: %w", err)
	}
	silent := map[string]bool{}
	for _, entry := range registered {
		if name, ok := keys.PolicyName(s.Cluster.Nodes(), entry.Key, entry.Value); ok {
			silent[name] = true
		}
	}
	for _, entry := range published {
		name, ok := keys.PolicyName(s.Cluster.Reports(), entry.Key, entry.Value)
		if !ok {
			continue
		}
		var node report.Node
		if err := json.Unmarshal(entry.Value, &node); err != nil {
			node = report.Node{Error: "its report is unreadable: " + err.Error()}
		}
		node.Name = name
		fleet.Reports = append(fleet.Reports, node)
		delete(silent, name)
	}
	if fleet.Leader, err = ReadLeader(ctx, s.KV, s.Cluster); fleet.Leader != nil {
		for _, name := range fleet.Leader.Drained {
			if silent[name] {
				fleet.Drained = append(fleet.Drained, name)
				delete(silent, name)
			}
		}
	}
	fleet.Silent = slices.AppendSeq(fleet.Silent, maps.Keys(silent))
	slices.Sort(fleet.Silent)
	return fleet, err
}

// ReadLeader returns the leader's report, or nil if there is no leader.
func ReadLeader(ctx context.Context, kv store.Getter, cluster keys.Cluster) (leader *report.Leader, err error) {
	entry, err := kv.Get(ctx, cluster.LeaderReport())
	if err == nil && json.Unmarshal(entry.Value, &leader) != nil {
		leader = &report.Leader{Findings: []string{"the leader's report is unreadable"}}
	}
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, fmt.Errorf("reading the leader's report: %w", err)
	}
	return leader, nil
}
