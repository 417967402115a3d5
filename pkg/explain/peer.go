package explain

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/cilium/cilium/pkg/endpoint/regeneration"
	"github.com/cilium/cilium/pkg/identity"
	"github.com/cilium/cilium/pkg/labels"
	cilium "github.com/cilium/cilium/pkg/policy"
	"github.com/cilium/cilium/pkg/policy/types"
	testpolicy "github.com/cilium/cilium/pkg/testutils/policy"
	"github.com/cilium/cilium/pkg/u8proto"
)

// Peer is one end of a connection. Set one of its fields.
type Peer struct {
	// Labels are a workload's, as "source:key=value", or one reserved label such as "reserved:host".
	Labels []string
	// Address is outside the cluster.
	Address netip.Addr
}

// member is a peer that has been given an identity.
type member struct {
	identity *identity.Identity
	governed bool // whether endpointSelector applies to it
	order    int  // how many members there were with it

	// Its policy map, which covers the members up to the order in knows.
	policy *cilium.EndpointPolicy
	keys   map[types.Key][]types.Key // the map's keys, by direction and identity
	knows  int
}

func (e *Engine) member(peer Peer) (*member, error) {
	if peer.Address.IsValid() == (len(peer.Labels) > 0) {
		return nil, errors.New("give either labels or an address")
	}
	key := strings.Join(peer.Labels, "\x00")
	if peer.Address.IsValid() {
		key = "\x00\x00" + peer.Address.String()
	}
	if m, known := e.members[key]; known {
		return m, nil
	}
	m := &member{order: len(e.members) + 1}
	id := identity.MinimalNumericIdentity + identity.NumericIdentity(m.order)
	if id.ClusterID() != 0 {
		return nil, errors.New("there are more peers than a cluster has identities")
	}
	set := labels.NewLabelsFromModel(peer.Labels)
	switch reserved := identity.LookupReservedIdentityByLabels(set); {
	case peer.Address.IsValid():
		m.identity = identity.NewIdentity(id|identity.IdentityScopeLocal, addressLabels(peer.Address.Unmap()))
	case slices.ContainsFunc(peer.Labels, func(l string) bool { return labels.ParseLabel(l).Key == "" }):
		return nil, fmt.Errorf("a label in %q has no key: write source:key=value", peer.Labels)
	case reserved != nil:
		m.identity, m.governed = identity.NewIdentity(reserved.ID, set), reserved.ID == identity.ReservedIdentityInit
	default:
		m.identity, m.governed = identity.NewIdentity(id, set), true
	}
	e.members[key], e.identities[m.identity.ID] = m, m.identity.LabelArray
	return m, nil
}

// addressLabels are those that an IPv4-only agent gives an IPv4 address, and a dual-stack one an IPv6 address.
func addressLabels(address netip.Addr) labels.Labels {
	set := labels.GetCIDRLabels(netip.PrefixFrom(address, address.BitLen()))
	if address.Is4() {
		delete(set, labels.IDNameWorldIPv4)
		set.MergeLabels(labels.LabelWorld)
	}
	return set
}

// resolve computes m's policy map, unless the one that it has covers peer.
//
// These are the steps of Cilium's LookupFlow, with the result kept. Each map has
// its own repository, since one that learns of an identity after it has rules
// starts a goroutine that never ends.
func (e *Engine) resolve(m, peer *member) error {
	if !m.governed || m.knows >= peer.order {
		return nil
	}
	repo := cilium.NewPolicyRepository(e.logger, e.identities, nil, nil, nil, testpolicy.NewPolicyMetricsNoop())
	repo.GetSubjectSelectorCache().UpdateIdentities(identity.IdentityMap{m.identity.ID: m.identity.LabelArray}, nil, new(sync.WaitGroup))
	var selecting types.PolicyEntries
	for _, entry := range e.entries {
		if entry.Subject.Matches(m.identity.LabelArray) {
			selecting = append(selecting, entry)
		}
	}
	repo.MustAddPolicyEntries(selecting)
	selectors, _, err := repo.ComputeSelectorPolicy(m.identity)
	if err != nil {
		return fmt.Errorf("resolving the policy of %s: %w", m.identity.LabelArray, err)
	}
	m.policy = selectors.DistillPolicy(e.logger, owner{}, nil)
	m.keys, m.knows = map[types.Key][]types.Key{}, len(e.members)
	for key := range m.policy.Entries() {
		group := types.KeyForDirection(key.TrafficDirection())
		if !slices.Contains(cilium.AllAggregates, key.Identity) {
			group = group.WithIdentity(key.Identity)
		}
		m.keys[group] = append(m.keys[group], key)
	}
	return nil
}

// owner is a Nomad workload as the engine sees it: not the host, and with no named ports.
type owner struct{}

func (owner) GetID() uint64                                      { return 0 }
func (owner) GetIngressNamedPort(string, u8proto.U8proto) uint16 { return 0 }
func (owner) PolicyDebug(string, ...any)                         {}
func (owner) IsHost() bool                                       { return false }
func (owner) PreviousMapStateSizes() cilium.MapStateSizes        { return cilium.MapStateSizes{} }

func (owner) RegenerateIfAlive(*regeneration.ExternalRegenerationMetadata) <-chan bool {
	done := make(chan bool)
	close(done)
	return done
}
