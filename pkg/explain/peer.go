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

// Peer is one end of a connection. Set Labels or Address.
type Peer struct {
	// Labels are a workload's, as "source:key=value", or one reserved label such as "reserved:host".
	Labels []string
	// Address is outside the cluster.
	Address netip.Addr
	// DualStack says that the agent which judges Address has IPv6 too.
	DualStack bool
}

// Governed says whether an endpointSelector can apply to the peer.
func (p Peer) Governed() bool {
	m, err := newMember(p)
	// Invalid labels count as a workload's, so that the caller goes on to Decide, which reports the error.
	return m.governed || err != nil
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
	reserved := identity.LookupReservedIdentityByLabels(set)
	if set.HasRemoteNodeLabel() {
		// Cilium's answer for a node depends on a global setting, which reading a policy changes.
		reserved = identity.LookupReservedIdentity(identity.ReservedIdentityRemoteNode)
	}
	switch {
	case peer.Address.IsValid():
		return member{identity.NewIdentity(addressID, addressLabels(peer.Address.Unmap(), peer.DualStack)), false, reservedIdentities()[identity.ReservedIdentityAggregateWorld]}, nil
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

// addressLabels are those that an agent gives an address. Only a dual-stack one tells the world's two families apart.
func addressLabels(address netip.Addr, dualStack bool) labels.Labels {
	set := labels.GetCIDRLabels(netip.PrefixFrom(address, address.BitLen()))
	if address.Is4() && !dualStack {
		delete(set, labels.IDNameWorldIPv4)
		set.MergeLabels(labels.LabelWorld)
	}
	return set
}
