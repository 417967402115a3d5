package nomad

import (
	"crypto/tls"
	"net/http"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/netreap/netreap/pkg/tlsfiles"
)

// newAPIClient is api.NewClient, but each connection reads NOMAD_CACERT,
// NOMAD_CLIENT_CERT and NOMAD_CLIENT_KEY afresh.
func newAPIClient(config *api.Config) (*api.Client, error) {
	if config.HttpClient != nil || !strings.HasPrefix(config.Address, "https://") {
		return api.NewClient(config)
	}
	load := func() (*tls.Config, error) {
		loaded := &tls.Config{MinVersion: tls.VersionTLS12}
		return loaded, api.ConfigureTLS(&http.Client{Transport: &http.Transport{TLSClientConfig: loaded}}, config.TLSConfig)
	}
	first, err := load()
	if err != nil {
		return nil, err
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig, transport.ForceAttemptHTTP2, transport.MaxIdleConnsPerHost = first, false, 8
	tlsfiles.ForHTTP(transport, load)
	own := *config
	own.HttpClient = &http.Client{Transport: transport}
	return api.NewClient(&own)
}
