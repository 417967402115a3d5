package api

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/store"
)

// partTimeout keeps the status prompt when it is most wanted: while a dependency hangs.
const partTimeout = 3 * time.Second

func (in sources) status(ctx context.Context) overview.Node {
	node := in.Self.Status()
	node.Policies = []overview.InForce{}
	add := func(what string, part func(context.Context, *overview.Node) error) {
		ctx, cancel := context.WithTimeout(ctx, partTimeout)
		defer cancel()
		if err := part(ctx, &node); err != nil {
			node.Unknown = append(node.Unknown, what+": "+err.Error())
		}
	}
	// With no agent found, there is neither a store nor a policy to wait for.
	if stores, connected, _ := in.Stores.Get(); connected {
		add("the leader", func(ctx context.Context, node *overview.Node) (err error) {
			node.Leader, err = overview.ReadLeader(ctx, stores.KV, stores.Cluster)
			return err
		})
		add("the kvstore's quota", func(ctx context.Context, node *overview.Node) error {
			if full := store.CheckRoom(ctx, stores.KV); full != nil {
				node.StoreFull = full.Error()
			}
			return nil
		})
		if in.Role.Node {
			add("the policies", in.addPolicies)
			add("the endpoints' present state", in.refreshEndpoints)
		}
	}
	return node
}

func (in sources) addPolicies(ctx context.Context, node *overview.Node) error {
	records, err := in.Policies.InForce(ctx)
	for _, record := range records {
		node.Policies = append(node.Policies, overview.InForce{Name: record.ID, Key: record.Key, Revision: record.Revision})
	}
	slices.SortFunc(node.Policies, func(a, b overview.InForce) int { return cmp.Compare(a.Name, b.Name) })
	return err
}

// refreshEndpoints asks the agent, since the table follows labels and not identities.
func (in sources) refreshEndpoints(ctx context.Context, node *overview.Node) error {
	now, err := in.Client.Endpoints(ctx)
	for i, e := range node.Endpoints {
		if j := slices.IndexFunc(now, func(seen agent.Endpoint) bool { return seen.ID == e.ID && seen.ContainerID == e.Allocation }); j >= 0 {
			node.Endpoints[i].Observe(now[j])
		}
	}
	return err
}
