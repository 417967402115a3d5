package servers

import (
	"fmt"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"
)

// NomadServer is a Nomad server with no client.
type NomadServer struct {
	Address string
	// Token and Client have every right.
	Token  string
	Client *api.Client
	// Stop kills the server.
	Stop func()
}

// Nomad starts a plain Nomad.
func Nomad(tb testing.TB) *NomadServer { return StartNomad(tb, Options{}) }

// StartNomad starts a variant of Nomad.
func StartNomad(tb testing.TB, options Options) *NomadServer {
	dir, ports := tb.TempDir(), freePorts(tb, 4)
	s := &NomadServer{Address: fmt.Sprintf("%s://127.0.0.1:%d", options.scheme(), ports[0])}
	client := &api.Config{Address: s.Address, TLSConfig: &api.TLSConfig{}}
	// Nomad looks for a Consul whatever it is told, so it gets a port where there is none.
	config := fmt.Sprintf(`
data_dir = %q
bind_addr = "127.0.0.1"
log_level = "warn"
disable_update_check = true
ports { http = %d, rpc = %d, serf = %d }
advertise { http = "127.0.0.1", rpc = "127.0.0.1", serf = "127.0.0.1" }
server { enabled = true, bootstrap_expect = 1 }
consul { address = "127.0.0.1:%d", auto_advertise = false, server_auto_join = false, client_auto_join = false }
acl { enabled = %t }
`, dir, ports[0], ports[1], ports[2], ports[3], options.Auth)
	if c := options.TLS; c != nil {
		config += fmt.Sprintf("tls { http = true, verify_https_client = true, ca_file = %q, cert_file = %q, key_file = %q }\n", c.CA, c.Cert, c.Key)
		client.TLSConfig = &api.TLSConfig{CACert: c.CA, ClientCert: c.Cert, ClientKey: c.Key}
	}
	var err error
	s.Client, err = api.NewClient(client)
	require.NoError(tb, err)
	s.Stop = run(tb, func() error { return s.ready(options) }, "nomad", "agent", "-config", writeFile(tb, tb.TempDir(), "nomad.hcl", config))
	return s
}

// ready tries a variable, which needs a leader and its keyring.
func (s *NomadServer) ready(options Options) error {
	if options.Auth && s.Token == "" {
		token, _, err := s.Client.ACLTokens().Bootstrap(nil)
		if err != nil {
			return err
		}
		s.Token = token.SecretID
		s.Client.SetSecretID(s.Token)
	}
	_, _, err := s.Client.Variables().Create(&api.Variable{Path: "ready", Items: api.VariableItems{"ready": "yes"}}, nil)
	if err == nil {
		_, err = s.Client.Variables().Delete("ready", nil)
	}
	return err
}
