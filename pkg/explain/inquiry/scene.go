// Package inquiry answers questions that are put in users' words: may this job reach that service, node or address, and why?
// It finds what the names stand for, and leaves each connection's verdict to package ways.
package inquiry

import (
	"context"

	"github.com/netreap/netreap/pkg/explain/ways"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/workload"
)

// Scene is the policies, and the workloads and nodes that a name may mean. Fill it in or call ReadCluster, and then call Load.
type Scene struct {
	Policies         map[string]policy.Rules
	Planned, Running []overview.Workload
	// Jobs are the jobs whose groups are in Planned.
	Jobs   []workload.Job
	Fleet  overview.Fleet
	Layout *overview.Layout
	// Anywhere stands in for the nodes where none is known.
	Anywhere []*ways.Node
	// IdleHostRules says that some rule has a nodeSelector, and --enable-host-firewall was not given.
	IdleHostRules bool
	// OnlyKnown makes it an error to name a job or service that nothing describes.
	OnlyKnown bool
	// Warn takes what the asker should know besides the answer.
	Warn func(warnings ...string)

	site *ways.Site
	// dnsPort is that of the nodes' resolvers, if it is known.
	dnsPort uint16
	// stores is nil, and stored empty, when the policies come from files.
	stores *overview.Stores
	stored overview.Policies
}

// ReadCluster takes the policies, the workloads and the nodes from the stores.
func (c *Scene) ReadCluster(ctx context.Context, stores overview.Stores, fleet overview.Fleet) error {
	stored, err := stores.Policies(ctx)
	if err != nil {
		return err
	}
	c.Fleet = fleet
	c.take(stored)
	return c.readWorkloads(ctx, stores)
}

func (c *Scene) take(stored overview.Policies) {
	c.stored, c.Policies = stored, stored.Rules()
	c.Warn(stored.Doubts(c.Fleet)...)
}

func (c *Scene) readWorkloads(ctx context.Context, stores overview.Stores) error {
	identities, err := stores.Identities(ctx)
	if err != nil {
		return err
	}
	c.Running, c.stores = identities.Running, &stores
	if c.Layout, err = stores.Layout(ctx, c.Fleet, identities); err != nil {
		c.Warn("the nodes' addresses are not known: " + err.Error())
	}
	return nil
}

// IsCluster says whether it was read from the stores.
func (c *Scene) IsCluster() bool { return c.stores != nil }

// Load makes the scene ready for questions.
func (c *Scene) Load() (err error) {
	if len(c.Anywhere) == 0 {
		// A workload with no place would be taken for one that no policy governs.
		c.Anywhere = []*ways.Node{{Name: "a node"}, {Name: "another node"}}
	}
	c.site, err = ways.NewSite(c.Policies, c.Layout.Nodes)
	return err
}
