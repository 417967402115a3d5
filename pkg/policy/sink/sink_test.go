package sink

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/report"
)

// slowLister is an agent with no rules that never gets round to listing its endpoints.
func slowLister(t *testing.T) *agent.Client {
	dir, err := os.MkdirTemp("", "sink") // A test's own has too long a path for a socket.
	require.NoError(t, err)
	listener, err := net.Listen("unix", filepath.Join(dir, "sock"))
	require.NoError(t, err)
	routes := http.NewServeMux()
	routes.HandleFunc("GET /v1/endpoint", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	routes.HandleFunc("GET /v1/policy", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"policy":"[]","revision":1}`)
	})
	server := &http.Server{Handler: routes, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _, _ = server.Close(), os.RemoveAll(dir) })
	return agent.NewClient(listener.Addr().String())
}

// No policy is delivered during a Recheck.
func TestRecheckDoesNotWaitOutAnAgentThatListsNoEndpoints(t *testing.T) {
	for name, settings := range map[string]agent.Settings{
		"rest":      {Features: policy.Agent{Minor: 15}},
		"directory": {Features: policy.Newest(), PolicyDir: "/policies"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, err := For(Node{Client: slowLister(t), Agent: settings, Dir: t.TempDir(), Log: slog.New(slog.DiscardHandler), Found: func(...report.Fault) {}})
			require.NoError(t, err)
			require.Equal(t, name, s.Name())
			_, err = s.Open(t.Context())
			require.NoError(t, err)
			// This ends before the client gives up on a request.
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
			defer cancel()
			require.NoError(t, s.Recheck(ctx))
		})
	}
}
