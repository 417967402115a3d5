package servers

import (
	"errors"
	"fmt"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	clientyaml "go.etcd.io/etcd/client/v3/yaml"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"

	"github.com/netreap/netreap/pkg/store"
)

// EtcdServer is an etcd in this process.
type EtcdServer struct {
	// URL is where clients connect.
	URL string
	// Dir holds the data. It may be replaced between Stop and Start.
	Dir string
	// Settings and Client have every right.
	Settings store.Settings
	Client   *clientv3.Client

	tb      testing.TB
	options Options
	peer    string
	running *embed.Etcd
}

// Etcd starts a plain etcd.
func Etcd(tb testing.TB) store.Settings { return StartEtcd(tb, Options{}).Settings }

// StartEtcd starts a variant of etcd.
func StartEtcd(tb testing.TB, options Options) *EtcdServer {
	ports := freePorts(tb, 2)
	s := &EtcdServer{
		URL: fmt.Sprintf("%s://127.0.0.1:%d", options.scheme(), ports[0]), Dir: tb.TempDir(),
		tb: tb, options: options, peer: fmt.Sprintf("127.0.0.1:%d", ports[1]),
	}
	tb.Cleanup(s.Stop)
	s.Start()

	s.Settings = s.As("", "")
	if options.Auth {
		s.Settings = s.As("root", "root-password")
	}
	config, err := clientyaml.NewConfig(s.Settings.Options["etcd.config"])
	require.NoError(tb, err)
	config.Logger = zap.NewNop()
	s.Client, err = clientv3.New(*config)
	require.NoError(tb, err)
	tb.Cleanup(func() { _ = s.Client.Close() })
	if options.Auth {
		_, added := s.Client.UserAdd(tb.Context(), config.Username, config.Password)
		_, granted := s.Client.UserGrantRole(tb.Context(), config.Username, "root")
		_, enabled := s.Client.AuthEnable(tb.Context())
		require.NoError(tb, errors.Join(added, granted, enabled))
	}
	return s
}

// As returns the settings that log in as user.
func (s *EtcdServer) As(user, password string) store.Settings {
	config := fmt.Sprintf("endpoints: [%q]\nusername: %q\npassword: %q\n", s.URL, user, password)
	if c := s.options.TLS; c != nil {
		config += fmt.Sprintf("trusted-ca-file: %q\ncert-file: %q\nkey-file: %q\n", c.CA, c.Cert, c.Key)
	}
	return store.Settings{Kind: "etcd", Options: map[string]string{"etcd.config": writeFile(s.tb, s.tb.TempDir(), "etcd.yaml", config)}}
}

// Start starts a stopped server again, on the same port.
func (s *EtcdServer) Start() {
	client, err := url.Parse(s.URL)
	require.NoError(s.tb, err)
	clients, peers := []url.URL{*client}, []url.URL{{Scheme: "http", Host: s.peer}}
	config := embed.NewConfig()
	config.Dir, config.UnsafeNoFsync, config.BcryptCost = s.Dir, true, 4
	config.ListenClientUrls, config.AdvertiseClientUrls = clients, clients
	config.ListenPeerUrls, config.AdvertisePeerUrls = peers, peers
	config.InitialCluster = config.InitialClusterFromName(config.Name)
	config.QuotaBackendBytes = s.options.Quota
	config.TickMs, config.ElectionMs = 20, 200
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	if c := s.options.TLS; c != nil {
		config.ClientTLSInfo = transport.TLSInfo{CertFile: c.Cert, KeyFile: c.Key, TrustedCAFile: c.CA, ClientCertAuth: true}
	}
	s.running, err = embed.StartEtcd(config)
	require.NoError(s.tb, err)
	select {
	case <-s.running.Server.ReadyNotify():
	case <-time.After(startTimeout):
		s.tb.Fatal("etcd did not start")
	}
}

// Stop stops the server and keeps its data.
func (s *EtcdServer) Stop() {
	if s.running != nil {
		// Else Close waits for open watches to end.
		s.running.Server.HardStop()
		s.running.Close()
		s.running = nil
	}
}
