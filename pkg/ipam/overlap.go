package ipam

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// use is a range that a node has claimed or that its agent runs with.
type use struct {
	netip.Prefix
	node string
}

// uses are sorted by address, and a range comes before those inside it.
func (s *State) uses() []use {
	var uses []use
	for node, claim := range s.Claims {
		for _, r := range claim.Ranges() {
			uses = append(uses, use{r, node})
		}
	}
	for node, ranges := range s.InUse {
		for _, r := range ranges {
			uses = append(uses, use{r, node})
		}
	}
	slices.SortFunc(uses, func(a, b use) int {
		return cmp.Or(a.Addr().Compare(b.Addr()), a.Bits()-b.Bits(), strings.Compare(a.node, b.node))
	})
	return slices.Compact(uses)
}

// adoptable returns the range that the node's agent runs with, unless another node has a share in it.
func (s *State) adoptable(node string, family Family, uses []use) netip.Prefix {
	for _, r := range s.InUse[node] {
		if FamilyOf(r) != family {
			continue
		}
		if slices.ContainsFunc(uses, func(u use) bool { return u.node != node && u.Overlaps(r) }) {
			break
		}
		return r
	}
	return netip.Prefix{}
}

// Overlaps has a sentence for each range that lies in another node's, and for each unreadable node entry.
func (s *State) Overlaps() []string {
	var sentences []string
	var outer use
	for _, u := range s.uses() {
		if !outer.Overlaps(u.Prefix) {
			outer = u
		} else if outer.node != u.node {
			sentences = append(sentences, fmt.Sprintf("the range %s of node %q overlaps the range %s of node %q", u.Prefix, u.node, outer.Prefix, outer.node))
		}
	}
	for _, node := range s.Unreadable {
		sentences = append(sentences, fmt.Sprintf("Cilium's entry for node %q is unreadable, so its ranges may overlap others", node))
	}
	return sentences
}
