package housekeeping

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/identities"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/report"
)

// Nomad lists no allocations for a node that it has purged, although that node may still run its jobs.
func TestAPurgedNodeRunsNothingOnlyIfItWasDrained(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/v1/node/witness/allocations":
			fmt.Fprint(w, `[{"ID": "a"}]`)
		case "/v1/node/purged/allocations", "/v1/node/idle/allocations":
			fmt.Fprint(w, `[]`)
		case "/v1/node/idle":
			fmt.Fprint(w, `{"ID": "idle"}`)
		case "/v1/node/purged":
			http.Error(w, "node not found", http.StatusNotFound)
		default:
			http.Error(w, "job not found", http.StatusNotFound)
		}
	}))
	defer server.Close()
	client, err := nomad.NewClientFor(&api.Config{Address: server.URL}, "")
	require.NoError(t, err)

	for node, unknown := range map[report.Registration]bool{
		{NomadID: "purged"}:                true,
		{NomadID: "purged", Drained: true}: false,
		{NomadID: "idle"}:                  false,
	} {
		use := identities.NewUse()
		require.NoError(t, cluster{nomad: client}.askNomad(t.Context(), use, []member{{Registration: node}}, []string{"witness"}))
		require.Equal(t, unknown, use.Partial, "%+v", node)
	}
}
