//go:build linux

package lab

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"time"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
)

// Where the hub serves. Every lab has the same addresses, in its own namespaces.
const (
	HubIP      = "192.168.77.1"
	HubIP6     = "fd77::1"
	EtcdURL    = "http://" + HubIP + ":2379"
	ConsulAddr = HubIP + ":8500"
	NomadURL   = "http://" + HubIP + ":4646"

	EtcdPort     uint16 = 2379
	ConsulPort   uint16 = 8500
	NomadPort    uint16 = 4646
	NomadRPCPort uint16 = 4647
)

const (
	// consulToken manages Consul's ACLs, which allow whatever no rule denies.
	consulToken    = "00000000-0000-4000-8000-000000000077"
	nomadTokenFile = "nomad.token"
)

var hubAddr = netip.MustParseAddr(HubIP)

// nomadConfig is common to server and clients. It takes a name, an address and whether ACLs are on.
const nomadConfig = `
name                 = %[1]q
data_dir             = "/var/lib/nomad"
disable_update_check = true
advertise {
  http = %[2]q
  rpc  = %[2]q
  serf = %[2]q
}
acl { enabled = %[3]t }
limits { http_max_conns_per_client = 0 }
consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}
`

const nomadServerConfig = `
server {
  enabled          = true
  bootstrap_expect = 1
  heartbeat_grace  = "2m"
}
`

const consulConfig = `
disable_update_check = true
performance { raft_multiplier = 1 }
ports { dns = -1 }
limits { http_max_conns_per_client = 10000 }
primary_datacenter = "dc1"
acl {
  enabled        = true
  default_policy = "allow"
  tokens { master = "` + consulToken + `" }
}
`

// HTTPClient returns a client that connects from the hub.
func (l *Lab) HTTPClient() *http.Client {
	return &http.Client{Transport: &http.Transport{DialContext: l.Hub.Netns().DialContext}}
}

// EtcdConfigFile is an etcd.config option with every right.
func (l *Lab) EtcdConfigFile() string {
	if l.opts.Server {
		return filepath.Join(l.serverDir(), "root-etcd.yaml")
	}
	return filepath.Join(l.Hub.Dir, "etcd-client.yaml")
}

func (l *Lab) startHub(ctx context.Context) error {
	l.Hub = &Host{Name: "hub", Addr: hubAddr, Dir: filepath.Join(l.Dir, "hub"), lab: l}
	if err := l.Hub.boot(); err != nil {
		return err
	}
	err := errors.Join(
		l.Hub.shell(ctx, "ip link add br0 address 02:77:00:00:00:01 type bridge; ip addr add %s/24 dev br0; ip link set br0 up", HubIP),
		l.Hub.serve(),
		writeFiles(l.Hub.Dir, map[string]string{
			"etcd-client.yaml": "endpoints:\n- " + EtcdURL + "\n",
			"consul.hcl":       consulConfig,
			"nomad/1-lab.hcl":  fmt.Sprintf(nomadConfig, "hub", HubIP, l.opts.NomadACL) + nomadServerConfig,
			"nomad/2-test.hcl": l.opts.NomadServerConfig,
		}))
	if err == nil && l.opts.DualStack {
		l.Hub.Addr6 = netip.MustParseAddr(HubIP6)
		err = l.Hub.shell(ctx, "ip addr add %s/64 dev br0 nodad", HubIP6)
	}
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return l.startNomad(ctx) })
	if l.opts.Server {
		group.Go(func() error { return l.startServer(ctx) })
	} else if l.opts.KVStore == Etcd && !l.opts.Bare {
		group.Go(func() error { return l.startEtcd(ctx) })
	}
	if l.opts.runsConsul() {
		group.Go(func() error { return l.startConsul(ctx) })
	}
	return group.Wait()
}

func (l *Lab) connectEtcd(url string, config *tls.Config) (err error) {
	redial := backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.5, MaxDelay: time.Second}
	l.Etcd, err = clientv3.New(clientv3.Config{Endpoints: []string{url}, TLS: config, Logger: zap.NewNop(), DialOptions: []grpc.DialOption{
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: redial, MinConnectTimeout: 5 * time.Second}),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			return l.Hub.Netns().DialContext(ctx, "tcp", address)
		}),
	}})
	return err
}

func (l *Lab) startEtcd(ctx context.Context) error {
	if err := l.connectEtcd(EtcdURL, nil); err != nil {
		return err
	}
	l.EtcdServer = l.Hub.daemon("etcd", func(ctx context.Context) error {
		_, err := l.Etcd.Get(ctx, "ready")
		return err
	}, "etcd", "--data-dir=/var/lib/etcd", "--listen-client-urls=http://0.0.0.0:2379", "--advertise-client-urls="+EtcdURL,
		"--listen-peer-urls=http://127.0.0.1:2380", "--initial-advertise-peer-urls=http://127.0.0.1:2380",
		"--initial-cluster=default=http://127.0.0.1:2380")
	return l.EtcdServer.Start(ctx)
}

func (l *Lab) startConsul(ctx context.Context) (err error) {
	l.Consul, err = consul.NewClient(&consul.Config{Address: "http://" + ConsulAddr, Token: consulToken, HttpClient: l.HTTPClient()})
	if err != nil {
		return err
	}
	l.ConsulServer = l.Hub.daemon("consul", func(ctx context.Context) error {
		// A session needs a leader, working ACLs and a registered, healthy node.
		write := new(consul.WriteOptions).WithContext(ctx)
		id, _, err := l.Consul.Session().Create(nil, write)
		if err == nil {
			_, err = l.Consul.Session().Destroy(id, write)
		}
		return err
	}, "consul", "agent", "-server", "-bootstrap", "-data-dir=/var/lib/consul", "-bind="+HubIP, "-client=0.0.0.0",
		"-config-file="+filepath.Join(l.Hub.Dir, "consul.hcl"))
	return l.ConsulServer.Start(ctx)
}

func (l *Lab) startNomad(ctx context.Context) (err error) {
	l.Nomad, err = nomad.NewClient(&nomad.Config{Address: NomadURL, HttpClient: l.HTTPClient()})
	if err != nil {
		return err
	}
	l.NomadServer = l.Hub.daemon("nomad", func(context.Context) error {
		leader, err := l.Nomad.Status().Leader()
		if err == nil && leader == "" {
			return errors.New("no leader")
		}
		return err
	}, "nomad", "agent", "-config", filepath.Join(l.Hub.Dir, "nomad"))
	if err := l.NomadServer.Start(ctx); err != nil || !l.opts.NomadACL {
		return err
	}
	token, _, err := l.Nomad.ACLTokens().Bootstrap(nil)
	if err != nil {
		return fmt.Errorf("bootstrapping Nomad's ACLs: %w", err)
	}
	l.NomadToken = token.SecretID
	l.Nomad.SetSecretID(token.SecretID)
	return writeFiles(l.Dir, map[string]string{nomadTokenFile: token.SecretID})
}
