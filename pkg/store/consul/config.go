package consul

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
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

// newClient lays the options over the CONSUL_* environment. It updates config to the settings that the client uses.
func newClient(config *api.Config, options map[string]string) (*api.Client, error) {
	if address := options[addressOption]; address != "" {
		config.Address = address
	}
	// The client would take a login for part of the host, and quote it in every error.
	if strings.Contains(config.Address, "@") && !strings.HasPrefix(config.Address, "unix://") {
		return nil, fmt.Errorf("%s or %s holds a login: give that in %s", addressOption, api.HTTPAddrEnvName, api.HTTPAuthEnvName)
	}
	if file := options[tlsOption]; file != "" {
		data, err := os.ReadFile(file)
		if err == nil {
			config.TLSConfig = api.TLSConfig{}
			err = yaml.Unmarshal(data, &config.TLSConfig)
		}
		if err != nil {
			return nil, fmt.Errorf("%s %s: %w", tlsOption, file, err)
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
	config.HttpClient.CheckRedirect = refuseRedirect
	return client, nil
}

// refuseRedirect makes each redirect an error. Consul redirects a path with "//" or ".." to
// another key, which no retry cures. Any other redirect is a proxy's, and may be temporary.
func refuseRedirect(_ *http.Request, via []*http.Request) error {
	if asked := via[0].URL.Path; path.Clean(asked) != strings.TrimSuffix(asked, "/") {
		return fmt.Errorf(`%w: the request was redirected: a prefix may not hold "//" or ".."`, store.ErrSettings)
	}
	return fmt.Errorf("the request was redirected, so the answer is not Consul's: check %s or %s", addressOption, api.HTTPAddrEnvName)
}

// authorizer sends the token that is in the file now, and turns each answer 403 into store.ErrDenied.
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
