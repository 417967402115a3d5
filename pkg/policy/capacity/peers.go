package capacity

import (
	"maps"
	"net/netip"
	"slices"
)

const reserved = "reserved"

// Identity is a Cilium identity in the cluster. It takes room in maps whether or not a workload has it.
type Identity struct {
	Labels []string
	Unused bool
}

// Including returns the identities, and one more for each of the label sets that has none yet.
func Including(identities []Identity, sets [][]string) []Identity {
	if len(sets) == 0 {
		return identities
	}
	known := make(map[string]bool, len(identities))
	for _, identity := range identities {
		known[KeyOf(identity.Labels)] = true
	}
	identities = slices.Clip(identities)
	for _, labels := range sets {
		if key := KeyOf(labels); !known[key] {
			identities, known[key] = append(identities, Identity{Labels: labels}), true
		}
	}
	return identities
}

// peer numbers what can have an entry: the identities, the reserved ones, and then the address ranges.
type peer int32

// peers is an index that finds the peers which a grant picks.
type peers struct {
	// version tells this index from all earlier ones of its Counter.
	version    int
	identities []Identity
	sets       []labelSet
	byTag      map[tag][]peer
	// ranges are sorted, so that those within one follow it.
	ranges     []netip.Prefix
	allRanges  []peer
	bySelector map[string][]peer
}

// worldLabels are what a selector can see of an address range.
var worldLabels = labelSet{{source: reserved, key: "world"}}

func newPeers(version int, identities []Identity, ranges map[netip.Prefix]int) *peers {
	p := &peers{version: version, identities: identities, byTag: map[tag][]peer{}, bySelector: map[string][]peer{}}
	for _, identity := range identities {
		p.sets = append(p.sets, parseLabels(identity.Labels))
	}
	for _, name := range []string{"host", "world", "unmanaged", "health", "init", "remote-node", "ingress", "world-ipv4", "world-ipv6"} {
		p.sets = append(p.sets, labelSet{{source: reserved, key: name}})
	}
	p.sets = append(p.sets, labelSet{{source: reserved, key: "kube-apiserver"}, {source: reserved, key: "remote-node"}})
	for i, set := range p.sets {
		for _, t := range set.tags() {
			p.byTag[t] = append(p.byTag[t], peer(i))
		}
	}
	// A range of all addresses is the world's own identity.
	p.ranges = slices.DeleteFunc(slices.SortedFunc(maps.Keys(ranges), netip.Prefix.Compare), func(r netip.Prefix) bool { return r.Bits() <= 0 })
	for i := range p.ranges {
		p.allRanges = append(p.allRanges, peer(len(p.sets)+i))
	}
	return p
}

func (p *peers) count() int { return len(p.sets) + len(p.ranges) }

// pickedBy lists the peers of a grant. One may be in several of the lists.
func (p *peers) pickedBy(g *grant, requires selector) [][]peer {
	if len(requires) > 0 {
		return p.pick(g, requires)
	}
	if g.version != p.version {
		g.picked, g.version = p.pick(g, nil), p.version
	}
	return g.picked
}

func (p *peers) pick(g *grant, requires selector) (picked [][]peer) {
	if g.everyone {
		return nil
	}
	for _, s := range g.workloads {
		picked = append(picked, p.matching(slices.Concat(s, requires)))
	}
	for _, s := range g.entities {
		picked = append(picked, p.matching(s))
	}
	for _, r := range g.ranges {
		picked = append(picked, p.within(r))
	}
	return picked
}

func (p *peers) matching(s selector) []peer {
	key := s.String()
	found, known := p.bySelector[key]
	if known {
		return found
	}
	for _, candidate := range p.byTag[rarestTag(s, p.byTag)] {
		if s.matches(p.sets[candidate]) {
			found = append(found, candidate)
		}
	}
	if s.matches(worldLabels) {
		found = append(found, p.allRanges...)
	}
	p.bySelector[key] = found
	return found
}

// within lists the ranges inside r, whichever policy names them.
func (p *peers) within(r addressRange) (found []peer) {
	i, _ := slices.BinarySearchFunc(p.ranges, r.prefix, netip.Prefix.Compare)
	for ; i < len(p.ranges) && r.prefix.Contains(p.ranges[i].Addr()); i++ {
		excepted := slices.ContainsFunc(r.except, func(except netip.Prefix) bool {
			return except.Bits() <= p.ranges[i].Bits() && except.Contains(p.ranges[i].Addr())
		})
		if !excepted {
			found = append(found, p.allRanges[i])
		}
	}
	return found
}
