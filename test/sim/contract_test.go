package sim_test

import (
	"fmt"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/test/contract"
	"github.com/netreap/netreap/test/sim"
)

func TestContract(t *testing.T) {
	for _, minor := range []int{15, 20} {
		t.Run(fmt.Sprint("1.", minor), func(t *testing.T) {
			node, err := sim.NewNode(minor, store.Settings{Kind: "etcd", Options: map[string]string{"etcd.address": "unused"}})
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, node.Close()) })
			allocation, err := node.Run("subject", nil)
			require.NoError(t, err)
			client, err := nomad.NewClientFor(&api.Config{Address: node.NomadURL()}, "")
			require.NoError(t, err)
			contract.Run(t, contract.Node{
				Agent: agent.NewClient(node.Agent.Socket()), RestartAgent: node.Agent.Start, PolicyDir: node.PolicyDir(),
				Nomad: client, Allocation: allocation, Audit: node.Agent.Audit,
			})
		})
	}
}
