package api

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/store"
)

const token = "0123456789abcdef"

func tokenFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "token")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestOffLoopbackNeedsAToken(t *testing.T) {
	for _, address := range []string{"127.0.0.1:1", "localhost:1", "[::1]:1"} {
		assert.NoError(t, Config{APIAddress: address}.validate())
	}
	for _, address := range []string{":1", "0.0.0.0:1", "[::]:1", "192.0.2.1:1", "localhost.example:1"} {
		assert.ErrorIs(t, Config{APIAddress: address}.validate(), store.ErrSettings, address)
		assert.ErrorIs(t, Config{address, tokenFile(t, "short\n")}.validate(), store.ErrSettings)
		assert.NoError(t, Config{address, tokenFile(t, token+"\n")}.validate())
	}
	assert.ErrorContains(t, Config{APIAddress: "9234"}.validate(), "HOST:PORT")
}

func TestGuard(t *testing.T) {
	good, emptied := tokenFile(t, token+"\n"), tokenFile(t, "")
	for _, c := range []struct {
		tokenFile, url, header, value string
		want                          int
	}{
		{"", "http://127.0.0.1:9234/v1/status", "Sec-Fetch-Site", "same-origin", http.StatusOK},
		{"", "http://[::1]:9234/v1/status", "", "", http.StatusOK},
		{"", "http://localhost/", "Sec-Fetch-Site", "cross-site", http.StatusOK},
		{"", "http://rebound.example:9234/v1/status", "", "", http.StatusForbidden},
		{"", "http://127.0.0.1.example/", "", "", http.StatusForbidden},
		{"", "http://localhost/v1/map", "Sec-Fetch-Site", "cross-site", http.StatusForbidden},
		{good, "http://node.example/", "", "", http.StatusOK},
		{good, "http://localhost/v1/status", "", "", http.StatusUnauthorized},
		{good, "http://node.example/v1/status", "Authorization", "Bearer " + token[1:], http.StatusUnauthorized},
		{good, "http://node.example/v1/status", "Authorization", "Bearer " + token, http.StatusOK},
		{emptied, "http://node.example/v1/status", "Authorization", "Bearer ", http.StatusUnauthorized},
	} {
		request, response := httptest.NewRequestWithContext(t.Context(), http.MethodGet, c.url, nil), httptest.NewRecorder()
		request.Header.Set(c.header, c.value)
		guard(c.tokenFile, slog.New(slog.DiscardHandler), http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})).ServeHTTP(response, request)
		assert.Equal(t, c.want, response.Code, "%+v", c)
	}
}
