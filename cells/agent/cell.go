// Package agent makes this operator the node's only one, waits for the local
// cilium-agent, inherits its settings, and notices its restarts.
package agent

import (
	"fmt"

	"github.com/cilium/hive/cell"
	"github.com/spf13/pflag"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/store/connect"
)

// Cell provides the *Agent.
var Cell = cell.Module(
	"agent",
	"Follows the local cilium-agent",

	cell.Config(Config{}),
	cell.Provide(
		func() *agent.Client { return agent.NewClient(agent.SocketPath()) },
		newAgent,
	),
)

// Config overrides what the agent reports.
type Config struct {
	KVStore         string
	KVStoreOpts     string
	ClusterName     string
	ClusterID       uint32
	Labels          []string
	LabelPrefixFile string
	PolicyDir       string
}

// Overrides checks the flags, and returns what they say.
func (c Config) Overrides() (agent.Overrides, error) {
	options, err := connect.ParseOptions(c.KVStoreOpts)
	if err != nil {
		err = fmt.Errorf("--kvstore-opts: %w", err)
	} else {
		err = connect.CheckKind("--kvstore", c.KVStore)
	}
	return agent.Overrides{
		KVStore: store.Settings{Kind: c.KVStore, Options: options}, ClusterName: c.ClusterName, ClusterID: c.ClusterID,
		PolicyDir: c.PolicyDir, Labels: c.Labels, LabelPrefixFile: c.LabelPrefixFile,
	}, err
}

// Flags implements cell.Flagger.
func (c Config) Flags(flags *pflag.FlagSet) {
	flags.String("kvstore", c.KVStore, "the agents' kvstore, etcd or consul (default: the agent's)")
	flags.String("kvstore-opts", c.KVStoreOpts, "its options, as JSON or k=v,k=v (default: the agent's)")
	flags.String("cluster-name", c.ClusterName, "Cilium's cluster name (default: the agent's)")
	flags.Uint32("cluster-id", c.ClusterID, "Cilium's cluster ID (default: the agent's)")
	flags.StringSlice("labels", c.Labels, "patterns of the meta that counts for identity, such as nomad:!deploy_time (default: the agent's)")
	flags.String("label-prefix-file", c.LabelPrefixFile, "Cilium's file of such patterns (default: the agent's)")
	flags.String("policy-dir", c.PolicyDir, "the agent's --static-cnp-path as this process sees it (default: the agent's, else "+keys.DefaultPolicyDir+")")
}
