package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/store"
)

// The minor versions of Cilium 1 at which something changes.
const (
	OldestMinor        = policy.OldestMinor
	NewestMinor        = policy.NewestMinor
	FirstWithDirectory = 16
	lastREST           = 18
)

// Settings is what an agent says of itself.
type Settings struct {
	Version     string
	NodeName    string
	ClusterName string
	ClusterID   uint32
	MaxClusters uint32
	KVStore     store.Settings
	// IdentityMode is its --identity-allocation-mode.
	IdentityMode    string
	Labels          []string
	LabelPrefixFile string
	// PolicyDir is its --static-cnp-path, in its own mount namespace.
	PolicyDir string
	Features  policy.Agent
	// HostFirewall, SCTP and CIDRsMatchNodes are its --enable-host-firewall, --enable-sctp and --policy-cidr-match-mode=nodes.
	HostFirewall, SCTP, CIDRsMatchNodes bool
	// OwnFilter is Labels and LabelPrefixFile as the agent has them, whatever overrides those.
	OwnFilter struct {
		Labels []string
		File   string
	}
	// PolicyMapSize is its --bpf-policy-map-max.
	PolicyMapSize int
	Network       Network
	Balancer      Balancer
	// TracesEveryPacket says that its --monitor-aggregation is below medium.
	TracesEveryPacket bool
}

// TakesREST says whether the agent has PUT /policy.
func (s Settings) TakesREST() bool { return s.Features.Minor <= lastREST }

type configAnswer struct {
	Status struct {
		KVStore struct {
			Type    string            `json:"type"`
			Options map[string]string `json:"options"`
		} `json:"kvstoreConfiguration"`
		Addressing struct {
			IPv4, IPv6 struct {
				Range string `json:"alloc-range"`
				IP    string `json:"ip"`
			}
		} `json:"addressing"`
		Daemon struct {
			ClusterName                  string
			ClusterID                    uint32
			MaxConnectedClusters         uint32
			IdentityAllocationMode       string
			Labels                       []string
			LabelPrefixFile              string
			EnableHostFirewall           bool
			MonitorAggregation           string
			EnableSCTP                   bool
			PolicyCIDRMatchMode          []string
			PolicyMapEntries             int
			EnableL7Proxy                bool
			EnableICMPRules              bool
			EnableNodeSelectorLabels     bool
			EnableExtendedIPProtocols    bool
			EnableNonDefaultDenyPolicies *bool
		} `json:"daemonConfigurationMap"`
	} `json:"status"`
}

type healthAnswer struct {
	Cilium struct {
		State string `json:"state"`
		Msg   string `json:"msg"`
	} `json:"cilium"`
	Cluster clusterAnswer `json:"cluster"`
}

type clusterAnswer struct {
	Self string `json:"self"`
}

// Settings asks the agent.
func (c *Client) Settings(ctx context.Context) (Settings, error) {
	text, err := get[json.RawMessage](ctx, c, "/config")
	if err != nil {
		return Settings{}, err
	}
	var config configAnswer
	// The types of some fields differ between releases.
	var untyped struct {
		Status struct {
			Fields map[string]json.RawMessage `json:"daemonConfigurationMap"`
		} `json:"status"`
	}
	if err := errors.Join(json.Unmarshal(text, &config), json.Unmarshal(text, &untyped)); err != nil {
		return Settings{}, fmt.Errorf("reading the agent's config: %w", err)
	}
	health, err := get[healthAnswer](ctx, c, "/healthz")
	if err != nil {
		return Settings{}, err
	}
	if health.Cluster.Self == "" {
		// The agent's first status probes have not run yet.
		if health.Cluster, err = get[clusterAnswer](ctx, c, "/cluster/nodes"); err != nil {
			return Settings{}, err
		}
	}
	daemon := config.Status.Daemon
	s := Settings{
		NodeName:        strings.TrimPrefix(health.Cluster.Self, daemon.ClusterName+"/"),
		ClusterName:     daemon.ClusterName,
		ClusterID:       daemon.ClusterID,
		MaxClusters:     daemon.MaxConnectedClusters,
		KVStore:         store.Settings{Kind: config.Status.KVStore.Type, Options: config.Status.KVStore.Options},
		IdentityMode:    daemon.IdentityAllocationMode,
		Labels:          daemon.Labels,
		LabelPrefixFile: daemon.LabelPrefixFile,
		PolicyMapSize:   cmp.Or(daemon.PolicyMapEntries, DefaultPolicyMapSize),
		Features: policy.Agent{
			L7Proxy:             daemon.EnableL7Proxy,
			ICMPRules:           daemon.EnableICMPRules,
			NodeSelectorLabels:  daemon.EnableNodeSelectorLabels,
			ExtendedIPProtocols: daemon.EnableExtendedIPProtocols,
		},
	}
	s.HostFirewall, s.SCTP, s.CIDRsMatchNodes = daemon.EnableHostFirewall, daemon.EnableSCTP, slices.Contains(daemon.PolicyCIDRMatchMode, "nodes")
	s.TracesEveryPacket = slices.Contains([]string{"none", "disabled", "lowest", "low", "0", "1", "2"}, strings.ToLower(daemon.MonitorAggregation))
	s.OwnFilter.Labels, s.OwnFilter.File = daemon.Labels, daemon.LabelPrefixFile
	s.Version, _, _ = strings.Cut(health.Cilium.Msg, " ")
	if _, err := fmt.Sscanf(s.Version, "1.%d", &s.Features.Minor); err != nil {
		return Settings{}, fmt.Errorf("the agent's status %q names no Cilium 1 version", health.Cilium.Msg)
	}
	if s.NodeName == "" {
		return Settings{}, fmt.Errorf("agent %s does not know its node's name yet", s.Version)
	}
	var flags []string
	if s.Features.Minor >= FirstWithDirectory {
		// An agent from before the switch always honours enableDefaultDeny.
		s.Features.NonDefaultDeny = daemon.EnableNonDefaultDenyPolicies == nil || *daemon.EnableNonDefaultDenyPolicies
		flags, err = c.readFlags(ctx, &s)
	}
	for _, text := range []string{config.Status.Addressing.IPv4.Range, config.Status.Addressing.IPv6.Range} {
		if r, err := netip.ParsePrefix(text); err == nil {
			s.Network.Ranges = append(s.Network.Ranges, r)
		}
	}
	s.Network.Router, _ = netip.ParseAddr(config.Status.Addressing.IPv4.IP) // An agent with no IPv4 has none.
	s.Network.read(flags, untyped.Status.Fields)
	return s, err
}

// readFlags finds the flags that GET /config leaves out. The request is
// heavy, but the viper-agent-config.yaml that the agent saves is empty.
func (c *Client) readFlags(ctx context.Context, s *Settings) ([]string, error) {
	flags, err := c.flags(ctx)
	for _, setting := range flags {
		switch flag, value, _ := strings.Cut(setting, ":"); flag {
		case "static-cnp-path":
			s.PolicyDir = value
		case "bpf-policy-map-max":
			s.PolicyMapSize = policyMapSize(value)
		case "lb-state-file":
			s.Balancer.File = value
		case "lb-state-file-interval":
			s.Balancer.Interval, _ = time.ParseDuration(value) // The agent has parsed it too.
		}
	}
	return flags, err
}
