//go:build linux

// Package lab runs a real Nomad and Cilium cluster on one Linux machine, all of
// it in namespaces. A hub holds a bridge, the stores and the Nomad server; each
// node runs cilium-agent and a Nomad client. Several labs can run at once.
package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/netreap/netreap/test/tools"
)

// Store is a kind of key-value store.
type Store string

// The stores that the hub can run.
const (
	Etcd   Store = "etcd"
	Consul Store = "consul"
)

// Options describes a lab. The zero value is two nodes with Cilium 1.20 on etcd.
type Options struct {
	// Name names the lab's directory. The default is a fresh name.
	Name string
	// Detach lets the lab outlive this process.
	Detach bool
	// Log receives progress messages.
	Log io.Writer

	// Nodes is the number of nodes: two if 0, and none if negative.
	Nodes int
	// Agent is the release of Cilium that new nodes get.
	Agent Version
	// KVStore is the agents' store. Only Cilium115 can use Consul.
	KVStore Store
	// WithConsul runs Consul beside etcd.
	WithConsul bool
	// ClusterName is the agents' --cluster-name. The default is "default".
	ClusterName string
	// L7Proxy turns on the agents' DNS proxy.
	L7Proxy bool
	// AgentFlags follow the lab's own, and so override them.
	AgentFlags []string
	// Range gives a node's --ipv4-range. It is called when the hub serves and
	// the node can run commands. The default is 10.77.N.0/24.
	Range func(context.Context, *Node) (netip.Prefix, error)

	// DualStack gives the hosts and the allocations IPv6 addresses too.
	DualStack bool

	// Docker gives each node systemd and Docker. The shipped unit then runs the agent and claims
	// the node's range, and the operator and the lab's jobs run in containers.
	Docker bool

	// Server makes the kvstore a `netreap server`, with certificates that last two minutes. It is not for Docker.
	Server bool
	// Bare, with Docker, leaves out the kvstore and all of netreap, and starts no agent. Nodes have what a user's have before `netreap join`.
	Bare bool

	// Nomad is a release such as "1.9", if not the one that the other tests use.
	Nomad string
	// CNIConfig replaces nomad/cilium.conflist.
	CNIConfig string
	// NomadACL turns on Nomad's ACLs: see Lab.NomadToken.
	NomadACL bool
	// NomadServerConfig and NomadClientConfig are HCL that overrides the lab's own.
	NomadServerConfig, NomadClientConfig string
}

func (o Options) runsConsul() bool { return o.KVStore == Consul || o.WithConsul }

// Lab is a running cluster.
type Lab struct {
	// Dir holds all the lab's files, and has the same path on every host.
	Dir string
	// Hub is outside the Cilium cluster, and has a route to every allocation.
	Hub   *Host
	Nodes []*Node

	// The servers. A store that the lab does not run is nil, as is its client.
	EtcdServer, ConsulServer, NomadServer *Daemon
	// The clients have every right.
	Etcd   *clientv3.Client
	Consul *consul.Client
	Nomad  *nomad.Client
	// NomadToken is the management token, if ACLs are on.
	NomadToken string
	// OperatorEnv is added to the environment of the operator's job when it is next submitted.
	OperatorEnv map[string]string

	opts     Options
	workload string
}

// Up starts a lab and waits until its nodes can run jobs. It does not start the operator.
func Up(ctx context.Context, opts Options) (*Lab, error) {
	if os.Geteuid() != 0 {
		return nil, ErrNeedsRoot
	}
	opts.Agent, opts.KVStore = cmp.Or(opts.Agent, Cilium120), cmp.Or(opts.KVStore, Etcd)
	opts.Nodes, opts.ClusterName = cmp.Or(opts.Nodes, 2), cmp.Or(opts.ClusterName, "default")
	if err := installPackages(opts.Log); err != nil {
		return nil, err
	}
	dir, err := makeDir(opts.Name)
	if err != nil {
		return nil, err
	}
	l := &Lab{Dir: dir, opts: opts}
	if err := l.up(ctx); err != nil {
		return nil, errors.Join(err, l.Down())
	}
	return l, nil
}

func (l *Lab) up(ctx context.Context) error {
	if err := l.installPrograms(); err != nil {
		return err
	}
	progress(l.opts.Log, "starting the hub in %s", l.Dir)
	if err := l.startHub(ctx); err != nil {
		return err
	}
	for range l.opts.Nodes {
		if _, err := l.NewNode(ctx); err != nil {
			return err
		}
	}
	progress(l.opts.Log, "starting %d nodes with Cilium %s on %s", len(l.Nodes), l.opts.Agent, l.opts.KVStore)
	group, ctx := errgroup.WithContext(ctx)
	for _, n := range l.Nodes {
		if l.opts.Bare {
			group.Go(func() error { return n.NomadClient.Start(ctx) })
		} else {
			group.Go(func() error { return n.Start(ctx) })
		}
	}
	return group.Wait()
}

func (l *Lab) installPrograms() (err error) {
	if err := l.installClang(); err != nil {
		return err
	}
	names := []string{"nomad"}
	if l.opts.KVStore == Etcd {
		names = append(names, "etcd", "etcdctl")
	}
	if l.opts.runsConsul() {
		names = append(names, "consul")
	}
	for _, name := range names {
		path, err := tools.Find(name)
		if name == "nomad" && l.opts.Nomad != "" {
			path, err = tools.FindRelease(name, l.opts.Nomad)
		}
		if err != nil {
			return err
		}
		if err := os.Symlink(path, filepath.Join(l.Dir, "bin", name)); err != nil {
			return err
		}
	}
	if l.workload, err = l.build("workload", "./test/lab/workload", ""); err != nil {
		return err
	}
	if l.opts.CNIConfig == "" {
		l.opts.CNIConfig, err = repoFile("nomad/cilium.conflist")
	}
	return err
}

// Options returns the lab's options, with the defaults filled in.
func (l *Lab) Options() Options { return l.opts }

// Down ends every process of the lab and removes its directory.
func (l *Lab) Down() error {
	if l.Etcd != nil {
		_ = l.Etcd.Close() // It reports its own cancellation.
	}
	return remove(l.Dir)
}

func repoFile(name string) (string, error) {
	root, err := tools.Root()
	if err != nil {
		return "", err
	}
	text, err := os.ReadFile(filepath.Join(root, name))
	if err != nil {
		return "", fmt.Errorf("reading a file that netreap ships: %w", err)
	}
	return string(text), nil
}
