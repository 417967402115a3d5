package diagnose

import (
	"context"
	"fmt"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/nomad"
)

func (r *run) checkNomad(ctx context.Context) {
	const fixToken = "give netreap a valid token, in NOMAD_TOKEN or --nomad-token-file"
	var refused error
	answers := r.reach(ctx, peerOf("nomad"), func(ctx context.Context) error {
		err := r.Nomad.Ping(ctx)
		if nomad.IsDenied(err) || nomad.IsUnauthorized(err) {
			refused, err = err, nil
		}
		return err
	})
	if refused != nil {
		r.find(ACL, "Nomad", "it refuses the token: "+refused.Error(), fixToken)
	}
	if !answers || refused != nil {
		return
	}
	for _, right := range []struct {
		needed             bool
		probe              func(context.Context) error
		name, effect, rule string
	}{
		{r.Agent != nil, r.Nomad.ProbeJobs, "read-job in every namespace", "allocations there get no labels",
			`namespace "*" { capabilities = ["read-job"] }`},
		{r.Campaigns, r.Nomad.ProbeNodes, "node:read", "dead nodes are never removed", `node { policy = "read" }`},
		{r.Campaigns && r.Variables, r.Nomad.ProbeVariables, "read on the policies' variables in every namespace", "those policies are not enforced",
			fmt.Sprintf(`namespace "*" { variables { path "%s/*" { capabilities = ["list", "read"] } } }`, keys.Policies)},
		{r.Agent != nil && r.NomadNodeID == "", r.Nomad.ProbeAgent, "agent:read", "it cannot tell which node this is",
			`agent { policy = "read" }, or set --nomad-node-id`},
	} {
		if !right.needed {
			continue
		}
		if err := right.probe(ctx); nomad.IsDenied(err) {
			r.find(ACL, "Nomad: "+right.name, "the token lacks this right, so "+right.effect, fixToken+", whose ACL policy has "+right.rule)
		} else if err != nil {
			r.skip("Nomad's "+right.name, err)
		}
	}
}
