//go:build linux && e2e

package lab

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLabCarriesPacketsAndLeavesNothing(t *testing.T) {
	for agent, store := range map[Version]Store{Cilium120: Etcd, Cilium115: Consul} {
		t.Run(string(agent), func(t *testing.T) {
			ctx := t.Context()
			// With no operator, endpoints have no labels and would be shut off.
			l := Start(t, Options{Agent: agent, KVStore: store, CNIConfig: PlainCNI, AgentFlags: []string{"--enable-policy=never"}})
			job := Job{ID: "pair", Groups: []Group{{Name: "a", Node: l.Nodes[0]}, {Name: "b", Node: l.Nodes[1]}}}
			connected := func() {
				allocs, err := l.Allocs(ctx, job)
				require.NoError(t, err)
				for _, from := range []Netns{allocs[0].Netns(), l.Nodes[0].Netns(), l.Hub.Netns()} {
					require.NoError(t, Await(ctx, "a packet from "+string(from), func() error { return from.Probe(allocs[1].Port(Ports[0])) }))
				}
			}
			require.NoError(t, l.Submit(ctx, l.Spec(job)))
			connected()
			node := l.Nodes[1]
			require.NoError(t, node.Reboot(ctx))
			connected()

			require.NoError(t, node.Cut(ctx, Ports[0]))
			require.ErrorIs(t, node.Probe(l.Hub.Port(Ports[0])), ErrDropped)
			require.NoError(t, node.Heal(ctx, Ports[0]))
			require.NoError(t, node.Probe(l.Hub.Port(Ports[0])))

			pid := node.Agent.Pid()
			require.NoError(t, l.Down())
			require.Empty(t, startTime(pid))
			require.NoDirExists(t, l.Dir)
		})
	}
}
