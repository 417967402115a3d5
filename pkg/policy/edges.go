package policy

import (
	"net/netip"
	"slices"

	"go4.org/netipx"
)

// AddressEdges lists the addresses at which a range of the rules begins, and those just after one ends.
func (rs Rules) AddressEdges() (edges []netip.Addr) {
	for _, rule := range rs {
		for _, e := range slices.Concat(rule.Ingress, rule.IngressDeny, rule.Egress, rule.EgressDeny) {
			ranges := slices.Concat(e.FromCIDR, e.ToCIDR)
			for _, set := range slices.Concat(e.FromCIDRSet, e.ToCIDRSet) {
				ranges = append(append(ranges, set.CIDR), set.Except...)
			}
			for _, text := range ranges {
				if prefix := text.Prefix(); prefix.IsValid() {
					edges = append(edges, prefix.Addr(), netipx.PrefixLastIP(prefix).Next())
				}
			}
		}
	}
	return slices.DeleteFunc(edges, func(a netip.Addr) bool { return !a.IsValid() })
}

// NamesAddresses says whether the entry has a CIDR or a DNS name among its peers.
func (e Entry) NamesAddresses() bool {
	return len(e.FromCIDR)+len(e.FromCIDRSet)+len(e.ToCIDR)+len(e.ToCIDRSet)+len(e.ToFQDNs) > 0
}

// NameNodes says whether some rule selects nodes by their labels, as its subject or as its peers.
func (rs Rules) NameNodes() bool {
	return slices.ContainsFunc(rs, func(r Rule) bool {
		return r.NodeSelector != nil || slices.ContainsFunc(slices.Concat(r.Ingress, r.IngressDeny, r.Egress, r.EgressDeny), func(e Entry) bool { return len(e.FromNodes)+len(e.ToNodes) > 0 })
	})
}
