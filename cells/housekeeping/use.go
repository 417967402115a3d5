package housekeeping

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/netreap/netreap/pkg/identities"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/report"
)

// mostNodesAsked bounds the heavy requests of one look for identities.
const mostNodesAsked = 200

// identitiesInUse collects the identities that the nodes' reports name. For a node whose report is missing or does not name them, it asks Nomad what runs there.
func (c cluster) identitiesInUse(ctx context.Context) (*identities.Use, error) {
	members, err := c.members(ctx)
	if err != nil {
		return nil, err
	}
	use := identities.NewUse()
	use.Partial = len(members) == 0
	var toAsk []member
	var witnesses []string
	for _, m := range members {
		var said report.Node
		switch {
		case json.Unmarshal(m.published, &said) == nil && said.Identities != nil:
			use.AddNumbers(said.Identities)
			witnesses = append(witnesses, said.NomadID)
		case m.NomadID == "" || len(toAsk) == mostNodesAsked:
			use.Partial = true
		default:
			toAsk = append(toAsk, m)
		}
	}
	if err := c.askNomad(ctx, use, toAsk, witnesses); errors.Is(err, nomad.ErrFiltered) || errors.Is(err, errForgetful) {
		use.Partial = true
	} else if err != nil {
		return nil, fmt.Errorf("asking what runs on a node that does not name its identities: %w", err)
	}
	return use, nil
}

// askNomad adds to use what may run on the nodes. A Nomad that has lost its state also lists nothing,
// so an empty answer counts only if Nomad knows some allocation on these nodes or on the witnesses.
func (c cluster) askNomad(ctx context.Context, use *identities.Use, nodes []member, witnesses []string) error {
	remembers := len(nodes) == 0
	for _, m := range nodes {
		witnesses = append(witnesses, m.NomadID)
		allocations, err := c.nomad.MayRun(ctx, m.NomadID)
		if err == nil && len(allocations) == 0 && !m.Drained {
			err = c.nomad.CheckNode(ctx, m.NomadID)
		}
		if errors.Is(err, nomad.ErrNotFound) {
			// Nomad also purges nodes that still run their jobs.
			use.Partial = true
		} else if err != nil {
			return err
		}
		for _, allocation := range allocations {
			if remembers = true; use.AddGroup(allocation.Job, allocation.TaskGroup) != nil {
				use.Partial = true
			}
		}
	}
	if remembers {
		return nil
	}
	return c.nomadRemembers(ctx, witnesses)
}
