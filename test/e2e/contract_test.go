//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/test/contract"
	"github.com/netreap/netreap/test/lab"
)

// nomadClientOn is netreap's own client, connected to the node's Nomad from inside the node.
func nomadClientOn(t *testing.T, node *lab.Node) *nomad.Client {
	t.Helper()
	client, err := nomad.NewClientFor(&api.Config{
		Address:    "http://" + node.Port(lab.NomadPort).String(),
		HttpClient: &http.Client{Transport: &http.Transport{DialContext: node.Netns().DialContext}},
	}, "")
	require.NoError(t, err)
	return client
}

// TestContract runs on the real components what test/sim runs on the simulated ones.
func TestContract(t *testing.T) {
	for _, version := range []lab.Version{lab.Cilium115, lab.Cilium120} {
		t.Run(string(version), func(t *testing.T) {
			l := lab.Start(t, lab.Options{Nodes: 1, Agent: version, CNIConfig: lab.PlainCNI})
			node := l.Nodes[0]
			allocs, err := l.RunJob(t.Context(), lab.Job{ID: "subject", Node: node})
			require.NoError(t, err)
			contract.Run(t, contract.Node{
				Agent: agent.NewClient(node.AgentSocket()), RestartAgent: func() error { return node.Agent.Restart(t.Context()) },
				PolicyDir: node.PolicyDir(), Nomad: nomadClientOn(t, node), Allocation: allocs[0].ID,
				Audit: func(on bool) error {
					_, err := node.Dbg(t.Context(), "config", fmt.Sprint("PolicyAuditMode=", on))
					return err
				},
			})
		})
	}
}
