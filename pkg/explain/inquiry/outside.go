package inquiry

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/netreap/netreap/pkg/explain/ways"
	"github.com/netreap/netreap/pkg/overview"
)

// withOutside judges each stretch of addresses that the CIDR rules tell apart, and each name of a toFQDNs rule.
// It lists those that fare otherwise than the widest stretch.
func (j *judging) withOutside(ctx context.Context, toOutside bool) (verdicts []Verdict, err error) {
	type group struct {
		names    []string
		verdicts []Verdict
	}
	var groups []group
	for _, part := range j.partsOfOutside(toOutside) {
		q := j.asked
		end := &q.from
		if toOutside {
			end = &q.to
		}
		end.name, end.isSample = part.sample, true
		found, err := j.between(ctx, q)
		if err != nil {
			return nil, err
		}
		at := slices.IndexFunc(groups, func(g group) bool {
			return slices.EqualFunc(g.verdicts, found, func(a, b Verdict) bool { return a.Ports == b.Ports && a.faresLike(b) })
		})
		if at < 0 {
			at, groups = len(groups), append(groups, group{verdicts: found})
		}
		groups[at].names = append(groups[at].names, part.name)
	}
	for i, g := range slices.Backward(groups) {
		name := overview.Some(g.names)
		if i == 0 && len(groups) == 1 {
			name = outside
		} else if i == 0 {
			name = "the rest of the outside"
		}
		for _, v := range g.verdicts {
			if toOutside {
				v.To = name
			} else {
				v.From = name
			}
			verdicts = append(verdicts, v)
		}
	}
	return verdicts, nil
}

// addressEdges lists, in order, the given addresses and those at which some CIDR rule starts or stops to apply.
// It leaves IPv6 out unless some node has it.
func (c *Scene) addressEdges(given ...netip.Addr) []netip.Addr {
	edges := slices.Clone(given)
	for _, rules := range c.Policies {
		edges = append(edges, rules.AddressEdges()...)
	}
	if !slices.ContainsFunc(c.Layout.Nodes, func(n *ways.Node) bool { return n.DualStack }) {
		edges = slices.DeleteFunc(edges, netip.Addr.Is6)
	}
	slices.SortFunc(edges, netip.Addr.Compare)
	return slices.Compact(edges)
}

// partOfOutside is some addresses or names that no rule tells apart, with one of them as a sample.
type partOfOutside struct{ name, sample string }

// partsOfOutside divides the outside into the parts that the rules tell apart. The widest stretch of IPv4 addresses comes first.
func (c *Scene) partsOfOutside(withNames bool) (parts []partOfOutside) {
	edges := c.addressEdges(netip.IPv4Unspecified(), netip.IPv6Unspecified())
	widest, widestBits := 0, 33
	for i, first := range edges {
		stretch := netipx.IPRangeFrom(first, netipx.PrefixLastIP(netip.PrefixFrom(first, 0)))
		if i+1 < len(edges) && edges[i+1].Is4() == first.Is4() {
			stretch = netipx.IPRangeFrom(first, edges[i+1].Prev())
		}
		name := fmt.Sprint(stretch.From(), " to ", stretch.To())
		if prefix, whole := stretch.Prefix(); whole {
			name = prefix.String()
		}
		parts = append(parts, partOfOutside{name, first.String()})
		if bits := slices.MinFunc(stretch.Prefixes(), func(a, b netip.Prefix) int { return a.Bits() - b.Bits() }).Bits(); first.Is4() && bits < widestBits {
			widest, widestBits = i, bits
		}
	}
	parts[0], parts[widest] = parts[widest], parts[0]
	if withNames {
		for _, pattern := range c.outsideNames() {
			parts = append(parts, partOfOutside{pattern, sampleOf(pattern)})
		}
	}
	return parts
}
