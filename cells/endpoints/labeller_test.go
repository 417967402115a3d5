package endpoints

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/agent"
)

func TestAnEndpointIsNotGoneWhileTheAgentRestores(t *testing.T) {
	const host = `[{"id": 1, "status": {"state": %q, "labels": {"security-relevant": ["reserved:host"]}}}]`
	for list, want := range map[string]error{
		`[]`:                                    agent.ErrStarting,
		fmt.Sprintf(host, agent.StateRestoring): agent.ErrStarting,
		fmt.Sprintf(host, agent.StateReady):     nil,
	} {
		routes := http.NewServeMux()
		routes.HandleFunc("GET /v1/endpoint", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, list) })
		socket := filepath.Join(t.TempDir(), "s")
		listener, err := net.Listen("unix", socket)
		require.NoError(t, err)
		server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: routes}}
		server.Start()
		t.Cleanup(server.Close)

		labeller := &Labeller{client: agent.NewClient(socket)}
		settled, err := labeller.settled(t.Context(), agent.Endpoint{ID: 2, ContainerID: "web"}, Grant{})
		require.Equal(t, want, err, list)
		require.Equal(t, want == nil, settled, list)
	}
}
