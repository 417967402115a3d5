package manage

import (
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/policy/catalog"
	"github.com/netreap/netreap/pkg/policy/lockout"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/store/consul"
)

// warnOfLockout warns if the host rules after the plan, taken together, would cut the nodes off from their stores or from Nomad.
func (c *Connection) warnOfLockout(cmd *cobra.Command, policies *Policies, p catalog.Plan) {
	before, after, err := policies.HostRules(cmd.Context(), p)
	if err != nil {
		warn(cmd, policies.String(), "cannot tell whether the host rules would cut the nodes off: "+err.Error())
		return
	}
	if len(before.Differing(after)) == 0 {
		return
	}
	kvstore := lockout.UsualKVStore()
	// Whoever may write policies need not know the agents' kvstore.
	if agents, err := c.Agents(cmd.Context()); err == nil {
		kvstore = foreseen(kvstore.Name, agents.Store)
	}
	needs := []lockout.Need{kvstore, lockout.Assumed("the servers of Nomad", nomad.RPCPort)}
	if _, isKVStore := policies.Store.(*Agents); !isKVStore {
		needs = append(needs, foreseen("the policy store", policies.Store))
	}
	warnings := lockout.Advise(before, after, needs...)
	for _, name := range slices.Sorted(maps.Keys(warnings)) {
		warn(cmd, name, warnings[name]...)
	}
}

// foreseen says how nodes are likely to reach the store. They need no way to Nomad Variables, which they read from the kvstore's mirror.
func foreseen(name string, s catalog.Store) lockout.Need {
	at, located := s.(store.Located)
	switch {
	case !located:
		return lockout.Need{Name: name}
	case s.Kind() == consul.Kind:
		// Nodes may well go through a Consul agent of their own.
		return lockout.Foreseen(name, append(at.Entrances(), lockout.ConsulServers)...)
	}
	return lockout.Foreseen(name, at.Entrances()...)
}
