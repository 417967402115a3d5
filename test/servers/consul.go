package servers

import (
	"crypto/rand"
	"fmt"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/store"
)

// ConsulServer is a Consul server that keeps its state in memory.
type ConsulServer struct {
	// Settings hold no token: Consul's clients take it from CONSUL_HTTP_TOKEN.
	Settings store.Settings
	// Token and Client have every right.
	Token  string
	Client *api.Client
	// Stop kills the server.
	Stop func()
}

// Consul starts a plain Consul.
func Consul(tb testing.TB) store.Settings { return StartConsul(tb, Options{}).Settings }

// StartConsul starts a variant of Consul.
func StartConsul(tb testing.TB, options Options) *ConsulServer {
	dir, ports := tb.TempDir(), freePorts(tb, 3)
	client := &api.Config{Address: fmt.Sprintf("%s://127.0.0.1:%d", options.scheme(), ports[0])}
	s := &ConsulServer{Settings: store.Settings{Kind: "consul", Options: map[string]string{"consul.address": client.Address}}}
	config := `
node_name = "test"
bind_addr = "127.0.0.1"
log_level = "warn"
disable_update_check = true
connect { enabled = false }
`
	plain, secure := ports[0], -1
	if c := options.TLS; c != nil {
		plain, secure = secure, plain
		config += fmt.Sprintf("verify_incoming_https = true\nca_file = %q\ncert_file = %q\nkey_file = %q\n", c.CA, c.Cert, c.Key)
		client.TLSConfig = api.TLSConfig{CAFile: c.CA, CertFile: c.Cert, KeyFile: c.Key}
		s.Settings.Options["consul.tlsconfig"] = writeFile(tb, dir, "tls.yaml", fmt.Sprintf("cafile: %q\ncertfile: %q\nkeyfile: %q\n", c.CA, c.Cert, c.Key))
	}
	config += fmt.Sprintf("ports { http = %d, https = %d, server = %d, serf_lan = %d, serf_wan = -1, dns = -1, grpc = -1 }\n", plain, secure, ports[1], ports[2])
	if options.Auth {
		s.Token = rand.Text()
		client.Token = s.Token
		config += fmt.Sprintf("primary_datacenter = \"dc1\"\nacl { enabled = true, default_policy = \"deny\", tokens { master = %q, agent = %[1]q } }\n", s.Token)
	}
	var err error
	s.Client, err = api.NewClient(client)
	require.NoError(tb, err)
	s.Stop = run(tb, s.ready, "consul", "agent", "-dev", "-config-file", writeFile(tb, dir, "consul.hcl", config))
	return s
}

// ready tries a session, which needs a leader, the ACLs and the node's registration.
func (s *ConsulServer) ready() error {
	session, _, err := s.Client.Session().Create(nil, nil)
	if err == nil {
		_, err = s.Client.Session().Destroy(session, nil)
	}
	return err
}
