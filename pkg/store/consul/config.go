package consul

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	"github.com/hashicorp/consul/api"
	"go.yaml.in/yaml/v3"

	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/tlsfiles"
)

// The options of cilium-agent 1.15.
const (
	addressOption = "consul.address"
	tlsOption     = "consul.tlsconfig"
)

// newClient lays the options over the CONSUL_* environment. It leaves in config what the client uses.
func newClient(config *api.Config, options map[string]string) (*api.Client, error) {
	if address := options[addressOption]; address != "" {
		config.Address = address
	}
	if path := options[tlsOption]; path != "" {
		data, err := os.ReadFile(path)
		if err == nil {
			config.TLSConfig = api.TLSConfig{}
			err = yaml.Unmarshal(data, &config.TLSConfig)
		}
		if err != nil {
			return nil, fmt.Errorf("%s %s: %w", tlsOption, path, err)
		}
	}
	config.Transport.ResponseHeaderTimeout = blockingTimeout
	// Consul resets a client's connections past 200.
	config.Transport.MaxConnsPerHost, config.Transport.MaxIdleConnsPerHost = 64, 64
	client, err := api.NewClient(config)
	if err != nil {
		return nil, fmt.Errorf("%s, %s or CONSUL_*: %w", addressOption, tlsOption, err)
	}
	tlsfiles.ForHTTP(config.Transport, func() (*tls.Config, error) { return api.SetupTLSConfig(&config.TLSConfig) })
	config.HttpClient.Transport = authorizer{next: config.HttpClient.Transport, tokenFile: config.TokenFile}
	// Consul redirects a path with "//" or ".." to another key.
	config.HttpClient.CheckRedirect = func(*http.Request, []*http.Request) error {
		return fmt.Errorf(`%w: the request was redirected: a prefix may not hold "//" or ".."`, store.ErrSettings)
	}
	return client, nil
}

// authorizer sends the token that is in the file now, and gives every refusal one type.
type authorizer struct {
	next      http.RoundTripper
	tokenFile string
}

func (a authorizer) RoundTrip(request *http.Request) (*http.Response, error) {
	if a.tokenFile != "" {
		data, err := os.ReadFile(a.tokenFile)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", api.HTTPTokenFileEnvName, err)
		}
		if token := strings.TrimSpace(string(data)); token != "" {
			request = request.Clone(request.Context())
			request.Header.Set("X-Consul-Token", token)
		}
	}
	response, err := a.next.RoundTrip(request)
	if err != nil || response.StatusCode != http.StatusForbidden {
		return response, err
	}
	defer func() { _ = response.Body.Close() }()
	reason, _ := io.ReadAll(io.LimitReader(response.Body, 512))
	return nil, fmt.Errorf("%w: check %s: Consul says %q", store.ErrDenied, api.HTTPTokenEnvName, reason)
}
