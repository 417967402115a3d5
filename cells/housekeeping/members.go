package housekeeping

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

// member is a node on which an operator runs, or once ran.
type member struct {
	name string
	// registered is its key under keys.Cluster.Nodes, and has no Revision if it is absent. The NomadID of an unreadable one is empty.
	registered store.Entry
	report.Registration
	// published is its report. A node is silent if it has none.
	published []byte
	silent    bool
}

// members lists the nodes by name.
func (c cluster) members(ctx context.Context) ([]member, error) {
	names := c.term.Cluster
	registered, _, err := c.term.List(ctx, names.Nodes())
	if err != nil {
		return nil, err
	}
	reports, _, err := c.term.List(ctx, names.Reports())
	if err != nil {
		return nil, err
	}
	byName := make(map[string]member, len(registered))
	for _, entry := range registered {
		m := member{name: strings.TrimPrefix(entry.Key, names.Nodes()), registered: entry, silent: true}
		if json.Unmarshal(entry.Value, &m.Registration) != nil {
			m.Registration = report.Registration{}
		}
		byName[m.name] = m
	}
	for _, entry := range reports {
		name := strings.TrimPrefix(entry.Key, names.Reports())
		m := byName[name]
		m.name, m.published, m.silent = name, entry.Value, false
		byName[name] = m
	}
	// Consul's UI leaves a key for the folder.
	delete(byName, "")
	return slices.SortedFunc(maps.Values(byName), func(a, b member) int { return strings.Compare(a.name, b.name) }), nil
}

// stillSilent gives the conditions that the node's registration is unchanged and that it has no report.
func (c cluster) stillSilent(m member) []store.Condition {
	return []store.Condition{{Key: m.registered.Key, Revision: m.registered.Revision}, {Key: c.term.Cluster.Reports() + m.name}}
}
