// Package ipam hands each node its own address ranges, from pools in the
// agents' kvstore. Under keys.Cluster.Ranges it keeps:
//
//	pools/<family>          a Pool
//	claims/<node>           a Claim
//	slots/<address>-<bits>  the node's name
//
// A family's ranges all have one size, so two are either equal or disjoint, and
// creating the slot key is what makes a claim exclusive.
package ipam

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/store"
)

// Family is an address family.
type Family string

// The families.
const (
	IPv4 Family = "ipv4"
	IPv6 Family = "ipv6"
)

// FamilyOf returns the family of a range.
func FamilyOf(r netip.Prefix) Family {
	if r.Addr().Is4() {
		return IPv4
	}
	return IPv6
}

// Claim is the ranges that belong to a node, at most one of each family.
type Claim struct {
	Node string       `json:"node"`
	IPv4 netip.Prefix `json:"ipv4,omitzero"`
	IPv6 netip.Prefix `json:"ipv6,omitzero"`
	// Gone is when the quarantine began, if the node is gone.
	Gone time.Time `json:"gone,omitzero"`

	cluster  keys.Cluster
	revision uint64
}

// Ranges returns the ranges that are set, IPv4 first.
func (c Claim) Ranges() []netip.Prefix {
	return slices.DeleteFunc([]netip.Prefix{c.IPv4, c.IPv6}, func(r netip.Prefix) bool { return !r.IsValid() })
}

func (c *Claim) of(family Family) *netip.Prefix {
	if family == IPv4 {
		return &c.IPv4
	}
	return &c.IPv6
}

func (c Claim) key() string { return c.cluster.Ranges() + "claims/" + c.Node }

func (c Claim) slot(r netip.Prefix) string {
	return fmt.Sprintf("%sslots/%s-%d", c.cluster.Ranges(), r.Addr(), r.Bits())
}

// State is what a cluster's kvstore says about addresses.
type State struct {
	Pools  map[Family]Pool  `json:"pools"`
	Claims map[string]Claim `json:"claims"`
	// InUse has the ranges in each of Cilium's node entries, the primary ones first.
	InUse map[string][]netip.Prefix `json:"inUse"`
	// Unreadable names the node entries whose ranges are unknown.
	Unreadable []string `json:"unreadable,omitempty"`

	cluster       keys.Cluster
	poolRevisions map[Family]uint64
	// slots are revisions by key. A slot can outlast a claim that was deleted by hand.
	slots map[string]uint64
}

// Read returns the pools, the claims and the ranges that agents use.
func Read(ctx context.Context, r store.Reader, cluster keys.Cluster) (*State, error) {
	s := &State{
		Pools: map[Family]Pool{}, Claims: map[string]Claim{}, InUse: map[string][]netip.Prefix{},
		cluster: cluster, poolRevisions: map[Family]uint64{}, slots: map[string]uint64{},
	}
	entries, _, err := r.List(ctx, cluster.Ranges())
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if err := s.add(entry); err != nil {
			return nil, fmt.Errorf("key %q is unreadable, so no range is known to be free: %w", entry.Key, err)
		}
	}
	prefix := cluster.NodeEntries()
	if entries, _, err = r.List(ctx, prefix); err != nil {
		return nil, err
	}
	for _, entry := range entries {
		name := strings.TrimPrefix(entry.Key, prefix)
		if name == "" {
			continue
		}
		if s.InUse[name], err = nodeRanges(entry.Value); err != nil {
			s.Unreadable = append(s.Unreadable, name)
		}
	}
	return s, nil
}

func (s *State) add(entry store.Entry) error {
	folder, name, _ := strings.Cut(strings.TrimPrefix(entry.Key, s.cluster.Ranges()), "/")
	switch {
	case name == "":
	case folder == "pools":
		var pool Pool
		if err := json.Unmarshal(entry.Value, &pool); err != nil {
			return err
		}
		s.Pools[Family(name)], s.poolRevisions[Family(name)] = pool, entry.Revision
	case folder == "claims":
		claim := Claim{cluster: s.cluster, revision: entry.Revision}
		if err := json.Unmarshal(entry.Value, &claim); err != nil {
			return err
		}
		claim.Node = name
		s.Claims[name] = claim
	case folder == "slots":
		s.slots[entry.Key] = entry.Revision
	}
	return nil
}

// nodeRanges reads a node entry of any agent version.
func nodeRanges(value []byte) ([]netip.Prefix, error) {
	var node struct {
		IPv4AllocCIDR, IPv6AllocCIDR                     net.IPNet
		IPv4SecondaryAllocCIDRs, IPv6SecondaryAllocCIDRs []net.IPNet
	}
	if err := json.Unmarshal(value, &node); err != nil {
		return nil, err
	}
	var ranges []netip.Prefix
	for _, network := range slices.Concat([]net.IPNet{node.IPv4AllocCIDR, node.IPv6AllocCIDR}, node.IPv4SecondaryAllocCIDRs, node.IPv6SecondaryAllocCIDRs) {
		if network.IP == nil {
			continue
		}
		r, err := netip.ParsePrefix(network.String())
		if err != nil {
			return nil, err
		}
		ranges = append(ranges, r.Masked())
	}
	return ranges, nil
}

// claimOf returns the node's claim, or an empty one.
func (s *State) claimOf(node string) Claim {
	claim := s.Claims[node]
	claim.Node, claim.cluster = node, s.cluster
	return claim
}

// transaction gathers writes, each conditional on the revision that was read.
type transaction struct {
	conditions []store.Condition
	ops        []store.Op
}

func (t *transaction) put(key string, revision uint64, value []byte) {
	t.conditions = append(t.conditions, store.Condition{Key: key, Revision: revision})
	t.ops = append(t.ops, store.Op{Key: key, Value: value})
}

// save commits t with the claim and its new slots. It writes nothing if nothing changed.
func (s *State) save(ctx context.Context, w store.Writer, t transaction, claim Claim) error {
	before := s.claimOf(claim.Node)
	if claim != before {
		value, err := json.Marshal(claim)
		if err != nil {
			return err
		}
		t.put(claim.key(), claim.revision, value)
	}
	for _, r := range claim.Ranges() {
		if !slices.Contains(before.Ranges(), r) {
			t.put(claim.slot(r), s.slots[claim.slot(r)], []byte(claim.Node))
		}
	}
	if len(t.ops) == 0 {
		return nil
	}
	return w.Commit(ctx, t.conditions, t.ops)
}
