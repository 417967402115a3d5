package cni

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/cells/endpoints"
	"github.com/netreap/netreap/pkg/grant"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/workload"
)

func TestAnswers(t *testing.T) {
	const id = "11111111-2222-3333-4444-555555555555"
	const given = `{"labels":["nomad:a=b"],"name":"web.main[0]","namespace":"shop"}`
	away := errors.New("no leader")
	for name, c := range map[string]struct {
		request string
		ready   bool
		// failures come before the success.
		failures []error
		status   int
		body     string
	}{
		"at once":            {id + "?wait=0s", true, nil, http.StatusOK, given},
		"after failures":     {id + "?wait=1m", false, []error{away, away}, http.StatusOK, given},
		"one try":            {id + "?wait=0s", true, []error{away}, http.StatusServiceUnavailable, "no leader"},
		"not ready":          {id + "?wait=0s", false, nil, http.StatusServiceUnavailable, "policies"},
		"unknown to Nomad":   {id + "?wait=1m", true, []error{nomad.ErrNotFound}, http.StatusNotFound, "unknown"},
		"too much meta":      {id + "?wait=1m", true, []error{workload.ErrTooLarge}, http.StatusUnprocessableEntity, "too large"},
		"another runtime's":  {"abc?wait=0s", false, nil, http.StatusNotFound, "no Nomad allocation"},
		"wait is no measure": {id + "?wait=soon", true, nil, http.StatusBadRequest, "duration"},
	} {
		t.Run(name, func(t *testing.T) {
			g := grants{ready: func() bool { return c.ready }, give: func(context.Context, string) (_ endpoints.Grant, err error) {
				if len(c.failures) > 0 {
					err, c.failures = c.failures[0], c.failures[1:]
				}
				return endpoints.Grant{Labels: []string{"nomad:a=b"}, Allocation: nomad.Allocation{Name: "web.main[0]", Namespace: "shop"}}, err
			}}
			answer := httptest.NewRecorder()
			g.routes().ServeHTTP(answer, httptest.NewRequest(http.MethodGet, grant.Path+c.request, nil))
			require.Equal(t, c.status, answer.Code)
			require.Contains(t, answer.Body.String(), c.body)
		})
	}
}

func TestListenReplacesOnlyADeadSocket(t *testing.T) {
	t.Chdir(t.TempDir()) // A socket's path must be short.
	path := filepath.Join("run", "cni.sock")
	first, err := listen(t.Context(), path)
	require.NoError(t, err)
	info, err := os.Stat(path)
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o600), info.Mode().Perm())
	_, err = listen(t.Context(), path)
	require.ErrorContains(t, err, "another operator")

	first.(*net.UnixListener).SetUnlinkOnClose(false)
	require.NoError(t, first.Close())
	second, err := listen(t.Context(), path)
	require.NoError(t, err)
	require.NoError(t, second.Close())
}
