package capacity

// verdicts holds the map entries of one peer, or of a whole class of peers.
type verdicts map[portBlock]rank

func (v verdicts) add(g *grant) {
	for _, block := range g.ports {
		v[block] = max(v[block], g.rank)
	}
}

// needed counts the entries that the agent writes, given those for a class that the peer is in.
func (v verdicts) needed(class verdicts) (count int) {
	for block, r := range v {
		covered := class[block] >= r
		for !covered && block != (portBlock{}) {
			block = block.wider()
			above := max(v[block], class[block])
			covered = above > r || above == denied
		}
		if !covered {
			count++
		}
	}
	return count
}

// group is the peers that the same grants pick: those of its parent, and one more.
type group struct {
	parent int32
	grant  *grant
	size   int
	// next is the group to which peers of this one move when nextGrant picks them too.
	next      int32
	nextGrant *grant
}

// The groups that no grant has picked. Address ranges are apart, since an entry for the world can stand for them.
const (
	unpickedIdentities = iota
	unpickedRanges
)

// entries counts one direction of a map, and marks the peers that a grant picks. Peers
// that fare alike are counted together, so the cost is not that of peers times ports.
func (p *peers) entries(grants []*grant, requires selector, minor int, picked []bool) int {
	everyone, world, nodes := verdicts{}, verdicts{}, verdicts{}
	groups, groupOf := make([]group, unpickedRanges+1), make([]int32, p.count())
	for _, r := range p.allRanges {
		groupOf[r] = unpickedRanges
	}
	for _, g := range grants {
		if g.everyone {
			everyone.add(g)
		}
		if g.everyone || g.world {
			world.add(g)
		}
		if g.everyone || g.nodes {
			nodes.add(g)
		}
		for _, list := range p.pickedBy(g, requires) {
			for _, one := range list {
				from := groupOf[one]
				if groups[from].grant == g {
					continue
				}
				if groups[from].nextGrant != g {
					groups[from].next, groups[from].nextGrant = int32(len(groups)), g
					groups = append(groups, group{parent: from, grant: g})
				}
				groupOf[one], picked[one] = groups[from].next, true
				groups[from].size--
				groups[groupOf[one]].size++
			}
		}
	}

	count := everyone.needed(nil)
	if minor >= firstWithAggregates {
		count = (aggregates-2)*count + world.needed(nil) + nodes.needed(nil)
	}
	own := verdicts{}
	for i, g := range groups {
		if g.grant == nil || g.size == 0 {
			continue
		}
		clear(own)
		at := int32(i)
		for ; groups[at].grant != nil; at = groups[at].parent {
			own.add(groups[at].grant)
		}
		if at == unpickedRanges {
			count += g.size * own.needed(world)
		} else {
			count += g.size * own.needed(everyone)
		}
	}
	return count
}
