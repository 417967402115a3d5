package rest

import (
	"encoding/json"
	"maps"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/netreap/netreap/pkg/policy"
)

// lastForgetsRanges is the last minor version that does not count how many rules
// name an address range. When it deletes or replaces one of them it forgets the
// range, and the others stop matching, denies too, until a new rule names it.
const lastForgetsRanges = 16

// rangeKey labels an anchor that names one range, with that range as its value.
const rangeKey = "policy-range"

// rangesOf lists the ranges that an agent keeps for rules: those that they name, cut up by their exceptions.
func rangesOf(rules policy.Rules) (ranges []netip.Prefix) {
	for _, rule := range rules {
		for _, e := range slices.Concat(rule.Ingress, rule.IngressDeny, rule.Egress, rule.EgressDeny) {
			sets := slices.Concat(e.FromCIDRSet, e.ToCIDRSet)
			for _, cidr := range slices.Concat(e.FromCIDR, e.ToCIDR) {
				sets = append(sets, policy.CIDRRule{CIDR: cidr})
			}
			for _, set := range sets {
				var addresses netipx.IPSetBuilder
				addresses.AddPrefix(set.CIDR.Prefix())
				for _, except := range set.Except {
					addresses.RemovePrefix(except.Prefix())
				}
				left, _ := addresses.IPSet() // The error is for what is no range, which is left out.
				ranges = append(ranges, left.Prefixes()...)
			}
		}
	}
	return ranges
}

// othersRanges lists the ranges of the rules that are not netreap's.
func othersRanges(others []json.RawMessage) (ranges []netip.Prefix) {
	for _, raw := range others {
		var rule policy.Rule
		// A rule that does not fit still has its other fields filled in.
		if _ = json.Unmarshal(raw, &rule); !isAnchor(rule) {
			ranges = append(ranges, rangesOf(policy.Rules{rule})...)
		}
	}
	return ranges
}

// rangeAnchors returns a rule for each range that the writes would make the agent
// forget, although a rule that they leave alone names it. Sent with the writes, it
// brings the range back. It replaces the last such rule for that range.
func (s *Sink) rangeAnchors(writes []write) (anchors policy.Rules) {
	if s.features.Minor > lastForgetsRanges {
		return nil
	}
	forgotten, written := map[netip.Prefix]bool{}, map[string]bool{}
	for _, w := range writes {
		written[w.id] = true
		for _, prefix := range s.ranges[w.id] {
			forgotten[prefix] = true
		}
	}
	if len(forgotten) == 0 {
		return nil
	}
	inUse := othersRanges(s.others)
	for id, ranges := range s.ranges {
		if !written[id] {
			inUse = append(inUse, ranges...)
		}
	}
	shared := map[netip.Prefix]bool{}
	for _, prefix := range inUse {
		if forgotten[prefix] {
			shared[prefix] = true
		}
	}
	for _, prefix := range slices.SortedFunc(maps.Keys(shared), netipx.ComparePrefix) {
		rule := anchor()
		rule.Ingress[0].FromCIDR = []policy.CIDR{policy.CIDR(prefix.String())}
		rule.Labels = []policy.Label{{Source: "netreap", Key: rangeKey, Value: prefix.String()}}
		anchors = append(anchors, rule)
	}
	return anchors
}

// withoutRanges replaces each range in rules by that of all addresses, which no agent forgets.
// Deleting the rules later then breaks no other rule: see lastForgetsRanges.
func withoutRanges(rules policy.Rules) {
	for _, rule := range rules {
		for _, e := range slices.Concat(rule.Ingress, rule.IngressDeny, rule.Egress, rule.EgressDeny) {
			for _, cidrs := range [][]policy.CIDR{e.FromCIDR, e.ToCIDR} {
				for i := range cidrs {
					cidrs[i] = "0.0.0.0/0"
				}
			}
			for _, sets := range [][]policy.CIDRRule{e.FromCIDRSet, e.ToCIDRSet} {
				for i := range sets {
					sets[i] = policy.CIDRRule{CIDR: "0.0.0.0/0"}
				}
			}
		}
	}
}
