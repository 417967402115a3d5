package explain

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/cilium/cilium/pkg/identity"
	"github.com/cilium/cilium/pkg/labels"
	"github.com/cilium/cilium/pkg/policy/types"
)

// Peer is one end of a connection. Set one of its fields.
type Peer struct {
	// Labels are a workload's, as "source:key=value", or one reserved label such as "reserved:host".
	Labels []string
	// Address is outside the cluster.
	Address netip.Addr
}

// The numbers of the identities that are not reserved. A policy map is made for one peer, so they need not differ.
const (
	workloadID = identity.MinimalNumericIdentity
	addressID  = workloadID | identity.IdentityScopeLocal
)

// member is a peer that has been given an identity.
type member struct {
	identity *identity.Identity
	governed bool // whether endpointSelector applies to it
	// aggregate is the labels of the identity that stands for all of its kind, if there is one.
	aggregate labels.LabelArray
}

// reservedIdentities is shared: clone it to add to it.
var reservedIdentities = sync.OnceValue(func() identity.IdentityMap {
	all := identity.IdentityMap{}
	identity.IterateReservedIdentities(func(id identity.NumericIdentity, reserved *identity.Identity) { all[id] = reserved.LabelArray })
	return all
})

func newMember(peer Peer) (member, error) {
	if peer.Address.IsValid() == (len(peer.Labels) > 0) {
		return member{}, errors.New("give either labels or an address")
	}
	set := labels.NewLabelsFromModel(peer.Labels)
	switch reserved := identity.LookupReservedIdentityByLabels(set); {
	case peer.Address.IsValid():
		return member{identity.NewIdentity(addressID, addressLabels(peer.Address.Unmap())), false, reservedIdentities()[identity.ReservedIdentityAggregateWorld]}, nil
	case slices.ContainsFunc(peer.Labels, func(l string) bool { return labels.ParseLabel(l).Key == "" }):
		return member{}, fmt.Errorf("a label in %q has no key: write source:key=value", peer.Labels)
	case reserved != nil:
		return member{identity.NewIdentity(reserved.ID, set), reserved.ID == identity.ReservedIdentityInit, nil}, nil
	}
	return member{identity.NewIdentity(workloadID, set), true, reservedIdentities()[identity.ReservedIdentityAggregateCluster]}, nil
}

// isPeerOf says whether a selector of peers applies to m, by its own labels or as one of a kind.
func (m member) isPeerOf(selector types.Selector) bool {
	return selector.Matches(m.identity.LabelArray) || m.aggregate != nil && selector.Matches(m.aggregate)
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
