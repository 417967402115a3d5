package resolver

import (
	"bytes"
	"crypto/sha256"
	"maps"
	"net/netip"
	"slices"

	"github.com/netreap/netreap/pkg/service"
)

// standbys is how many other nodes answer for one whose operator is away.
const standbys = 2

// Fleet is the nodes with a resolver, as one of them sees them. It never changes.
type Fleet struct {
	self    string
	own     service.Resolver
	others  map[string]service.Resolver
	byRange map[netip.Prefix]string
	// lengths are those of the ranges in byRange, the longest first.
	lengths []int
}

// NewFleet takes this node's name and record, and every node's record by name.
func NewFleet(self string, own service.Resolver, all map[string]service.Resolver) *Fleet {
	f := &Fleet{self: self, own: own, others: maps.Clone(all), byRange: map[netip.Prefix]string{}}
	delete(f.others, self)
	for node, record := range f.others {
		for _, r := range record.Ranges {
			// A range may have passed from a node that is gone to a new one.
			if other, taken := f.byRange[r]; !taken || f.others[other].Away {
				f.byRange[r] = node
			}
			f.lengths = append(f.lengths, r.Bits())
		}
	}
	slices.SortFunc(f.lengths, func(a, b int) int { return b - a })
	f.lengths = slices.Compact(f.lengths)
	return f
}

// place says who asks from an address. It is false for one that is neither a node's nor a workload's.
func (f *Fleet) place(address netip.Addr) (asker, bool) {
	if at := slices.IndexFunc(f.own.Ranges, func(r netip.Prefix) bool { return r.Contains(address) }); at >= 0 {
		// The agent's DNS proxy asks for a workload from an address of the node.
		if f.own.Ranges[at].IsSingleIP() || address == f.own.Address.Addr() {
			return asker{}, true
		}
		return asker{user: address}, true
	}
	for _, bits := range f.lengths {
		r, _ := address.Prefix(bits) // A length of the other family gives no range.
		if node, found := f.byRange[r]; found {
			return asker{node: node}, true
		}
	}
	return asker{}, false
}

func (f *Fleet) address(node string) netip.AddrPort { return f.others[node].Address }

// Standbys are the resolvers that answer for this node. Each node ranks the others by its own hash,
// so the load is spread, and a node that comes or goes changes the choice of only a few.
func (f *Fleet) Standbys() (chosen []netip.AddrPort) {
	ranks := map[string][]byte{}
	for node, record := range f.others {
		if sum := sha256.Sum256([]byte(f.self + "/" + node)); !record.Away && record.Address.IsValid() {
			ranks[node] = sum[:]
		}
	}
	nodes := slices.SortedFunc(maps.Keys(ranks), func(a, b string) int { return bytes.Compare(ranks[a], ranks[b]) })
	for _, node := range nodes[:min(len(nodes), standbys)] {
		chosen = append(chosen, f.others[node].Address)
	}
	return chosen
}
