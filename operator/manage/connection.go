// Package manage holds the commands that read and change a store: policies, held removals,
// address ranges, services and recorded connections. They need no agent.
package manage

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"

	nomadapi "github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/policy/catalog"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/store/connect"
	"github.com/netreap/netreap/pkg/store/variables"
)

// Connection is the flags that say where a cluster's stores are, and what was opened from them.
type Connection struct {
	kvstore, kvstoreOptions, cluster string
	policies                         location
	adminNamespace                   string

	inherited *agent.Settings
	agents    *Agents
	opened    []interface{ Close() }
}

// location is where policies are kept. An empty kind means the agents' kvstore.
type location struct{ kind, options, prefix, namespace string }

// Agents is the agents' kvstore, where operators publish their reports.
type Agents struct {
	store.Store
	Cluster keys.Cluster
	// NodeName is the local agent's, if the settings came from it.
	NodeName string
}

// Fleet reads what the cluster's operators have published.
func (a *Agents) Fleet(ctx context.Context) (overview.Fleet, error) {
	return overview.Stores{KV: a.Store, Cluster: a.Cluster}.Fleet(ctx)
}

// kvstoreFlags adds to cmd the flags that Agents needs.
func kvstoreFlags(cmd *cobra.Command) *Connection {
	c, flags := &Connection{}, cmd.Flags()
	flags.StringVar(&c.kvstore, "kvstore", "", "the agents' kvstore: etcd or consul (default: the local agent's)")
	flags.StringVar(&c.kvstoreOptions, "kvstore-opts", "", "the kvstore's options, as JSON or k=v,k=v, such as etcd.config=FILE")
	flags.StringVar(&c.cluster, "cluster-name", "", `Cilium's cluster name (default: the local agent's with no --kvstore, else "default")`)
	return c
}

// connectionFlags adds to cmd the flags that Agents and Policies need.
func connectionFlags(cmd *cobra.Command) *Connection {
	c, flags := kvstoreFlags(cmd), cmd.Flags()
	flags.StringVar(&c.policies.kind, "policy-store", "", "where policies are kept: etcd, consul or nomad (default: the kvstore)")
	flags.StringVar(&c.policies.options, "policy-store-opts", "", "the policy store's options, as for --kvstore-opts; nomad takes NOMAD_*")
	flags.StringVarP(&c.policies.prefix, "policies-prefix", "p", keys.Policies, "the prefix of the policies' keys")
	flags.StringVar(&c.policies.namespace, "namespace", "", `the namespace of Nomad Variables (default: NOMAD_NAMESPACE, else "default")`)
	flags.StringVar(&c.adminNamespace, "admin-namespace", nomadapi.DefaultNamespace, "the namespace whose variables govern the whole cluster")
	return c
}

// Close closes every store that was opened.
func (c *Connection) Close() {
	for _, s := range c.opened {
		s.Close()
	}
}

// run makes a command's RunE, which closes the connection afterwards.
func (c *Connection) run(work func(cmd *cobra.Command, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		defer c.Close()
		return work(cmd, args)
	}
}

func (c *Connection) open(settings store.Settings) (store.Store, error) {
	s, err := connect.Open(slog.New(slog.DiscardHandler), settings)
	if err != nil {
		return nil, cli.Usagef("%w", err)
	}
	c.opened = append(c.opened, s)
	return s, nil
}

// Agents opens the agents' kvstore. With no --kvstore it asks the local agent.
func (c *Connection) Agents(ctx context.Context) (*Agents, error) {
	if c.agents != nil {
		return c.agents, nil
	}
	settings, err := c.inherit(ctx)
	if err != nil {
		return nil, err
	}
	s, err := c.open(settings.KVStore)
	if err != nil {
		return nil, fmt.Errorf("--kvstore, --kvstore-opts: %w", err)
	}
	c.agents = &Agents{Store: s, Cluster: keys.Cluster(settings.ClusterName), NodeName: settings.NodeName}
	return c.agents, nil
}

// Policies is the policies under one prefix of one store, by name.
type Policies = catalog.Policies

// Policies opens the policy store.
func (c *Connection) Policies(ctx context.Context) (*Policies, error) {
	return c.policiesAt(ctx, c.besideAgent(ctx, c.policies), "--policy-store")
}

func (c *Connection) policiesAt(ctx context.Context, at location, flag string) (*Policies, error) {
	p := &Policies{Prefix: keys.Folder(at.prefix)}
	if err := catalog.CheckPrefix(p.Prefix); err != nil {
		return nil, cli.Usagef("%w", err)
	}
	if at.namespace != "" && at.kind != variables.Kind {
		return nil, cli.Usagef("a namespace is for Nomad Variables: give %s nomad", flag)
	}
	var err error
	switch at.kind {
	case variables.Kind:
		config := nomadapi.DefaultConfig()
		if p.Namespace = cmp.Or(at.namespace, config.Namespace, nomadapi.DefaultNamespace); p.Namespace == nomadapi.AllNamespacesNamespace {
			return nil, cli.Usagef("give one namespace, not %q", p.Namespace)
		}
		client, err := nomad.NewAPIClient(config)
		if err != nil {
			return nil, cli.Usagef("NOMAD_*: %w", err)
		}
		c.opened = append(c.opened, client)
		p.Store, p.Scoped = variables.New(client, p.Namespace), p.Namespace != c.adminNamespace
	default:
		p.Store, err = c.storeAt(ctx, at, flag)
	}
	return p, err
}

// storeAt opens etcd or Consul, or returns the agents' kvstore if at means that.
func (c *Connection) storeAt(ctx context.Context, at location, flag string) (store.Store, error) {
	given, err := at.settings()
	if err != nil {
		return nil, cli.Usagef("%s, %[1]s-opts: %w", flag, err)
	}
	settings, apart := given.ApartFrom(store.Settings{Kind: c.kvstore})
	if !apart {
		return c.Agents(ctx)
	}
	s, err := c.open(settings)
	if err != nil {
		return nil, fmt.Errorf("%s, %[1]s-opts: %w", flag, err)
	}
	return s, nil
}
