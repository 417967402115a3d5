package api

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"

	"github.com/netreap/netreap/cells/internal/serve"
	"github.com/netreap/netreap/pkg/store"
)

const shortestToken = 16

func (c Config) validate() error {
	host, err := serve.Host("--api-address", c.APIAddress)
	switch {
	case err != nil:
		return err
	case c.APITokenFile != "":
		if _, err := ReadToken(c.APITokenFile); err != nil {
			return fmt.Errorf("%w: %w", store.ErrSettings, err)
		}
	case !loopback(host):
		return fmt.Errorf("%w: --api-address %s is not on loopback, so it needs --api-token-file", store.ErrSettings, c.APIAddress)
	}
	return nil
}

// ReadToken reads the file that --api-token-file names.
func ReadToken(path string) (string, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("--api-token-file: %w", err)
	}
	token := strings.TrimSpace(string(data))
	if len(token) < shortestToken || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("--api-token-file %s: a token is one word of at least %d ASCII characters, as from `openssl rand -hex 16`", path, shortestToken)
	}
	return token, nil
}

func loopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && address.Unmap().IsLoopback()
}

// guard keeps the data from other web sites, and from whoever lacks the token if there is one.
// The page's own files hold no data, so a browser may load them and then ask for the token.
func guard(tokenFile string, log *slog.Logger, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cache-Control", "no-store")
		data, site := strings.HasPrefix(r.URL.Path, "/v1/"), r.Header.Get("Sec-Fetch-Site")
		switch {
		case tokenFile == "" && !loopback((&url.URL{Host: r.Host}).Hostname()):
			// Any site can point its own name at 127.0.0.1, and would then be same-origin.
			http.Error(w, "without --api-token-file, open this as localhost or 127.0.0.1", http.StatusForbidden)
		case data && (site == "cross-site" || site == "same-site"):
			http.Error(w, "other sites may not ask this API", http.StatusForbidden)
		case data && tokenFile != "" && !authorized(r, tokenFile, log):
			header.Set("WWW-Authenticate", "Bearer")
			http.Error(w, "the token is missing or wrong: it is in the operator's --api-token-file", http.StatusUnauthorized)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func authorized(r *http.Request, tokenFile string, log *slog.Logger) bool {
	token, err := ReadToken(tokenFile)
	if err != nil {
		log.Error("The API refuses every request", "error", err)
		return false
	}
	want, got := sha256.Sum256([]byte("Bearer "+token)), sha256.Sum256([]byte(r.Header.Get("Authorization")))
	return subtle.ConstantTimeCompare(want[:], got[:]) == 1
}
