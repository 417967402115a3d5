package capacity

import (
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/netreap/netreap/pkg/policy"
)

// The minor versions of Cilium 1 at which the map's contents change.
const (
	// firstWithExceptions gives an exception an identity. Earlier ones give one to each piece that is left of the range.
	firstWithExceptions = 17
	// firstWithAggregates has one identity for all address ranges, and writes "everyone" once for each such class.
	firstWithAggregates = 20
	aggregates          = 5
)

// rank orders verdicts. An entry makes one of a lower rank needless wherever it covers it.
type rank uint8

const (
	allowed rank = iota + 1
	proxied
	denied
)

// rule is a policy.Rule, ready to be counted.
type rule struct {
	policy          string
	subject         selector
	ingress, egress side
	closesIngress   bool
}

// side is one direction of a rule.
type side struct {
	grants []*grant
	// requires narrows every workload selector in that direction, in other rules too.
	requires selector
}

// grant gives some peers one verdict on some ports.
type grant struct {
	rank  rank
	ports []portBlock
	// everyone needs no entry for each peer, and world none for each address range.
	everyone, world bool
	// nodes says that it picks the identity that stands for all other nodes.
	nodes     bool
	workloads []selector
	entities  []selector
	ranges    []addressRange
	// unknown counts the names and the like, whose peers only the agent knows.
	unknown int

	// picked caches the peers, for the index with that version.
	picked  [][]peer
	version int
}

// addressRange is a CIDR with exceptions.
type addressRange struct {
	prefix netip.Prefix
	except []netip.Prefix
}

func newRules(id string, rules policy.Rules, minor int) (out []*rule) {
	for _, r := range rules {
		if r.EndpointSelector == nil {
			continue
		}
		compiled := &rule{policy: id, subject: newSelector(*r.EndpointSelector)}
		compiled.closesIngress = len(r.Ingress)+len(r.IngressDeny) > 0 && (r.EnableDefaultDeny.Ingress == nil || *r.EnableDefaultDeny.Ingress)
		compiled.ingress.add(r.Ingress, allowed, minor)
		compiled.ingress.add(r.IngressDeny, denied, minor)
		compiled.egress.add(r.Egress, allowed, minor)
		compiled.egress.add(r.EgressDeny, denied, minor)
		out = append(out, compiled)
	}
	return out
}

func (s *side) add(entries []policy.Entry, verdict rank, minor int) {
	for _, e := range entries {
		for _, required := range slices.Concat(e.FromRequires, e.ToRequires) {
			s.requires = append(s.requires, newSelector(required)...)
		}
		peers := peersOf(e, minor)
		for r, ports := range portsOf(e, verdict) {
			g := peers
			g.rank, g.ports = r, ports
			s.grants = append(s.grants, &g)
		}
	}
}

func peersOf(e policy.Entry, minor int) grant {
	g := grant{
		ranges:  rangesOf(e, minor),
		unknown: len(e.ToFQDNs) + len(e.ToServices) + len(e.FromGroups) + len(e.ToGroups) + len(e.FromNodes) + len(e.ToNodes),
	}
	for _, s := range slices.Concat(e.FromEndpoints, e.ToEndpoints) {
		g.workloads = append(g.workloads, newSelector(s))
		g.everyone = g.everyone || len(s.Terms()) == 0
	}
	for _, entity := range slices.Concat(e.FromEntities, e.ToEntities) {
		names := []string{string(entity)}
		switch entity {
		case "all":
			g.everyone = true
		case "world":
			g.world = minor >= firstWithAggregates
			names = append(names, "world-ipv4", "world-ipv6")
		case "cluster":
			names = []string{"host", "remote-node", "init", "ingress", "health", "unmanaged", "kube-apiserver"}
		}
		g.nodes = g.nodes || (minor >= firstWithAggregates && slices.Contains(names, "remote-node"))
		for _, name := range names {
			g.entities = append(g.entities, selector{{source: reserved, key: name, operator: policy.Exists}})
		}
	}
	if slices.ContainsFunc(g.ranges, func(r addressRange) bool { return r.prefix.Bits() == 0 && r.prefix.Addr().Is4() }) {
		// The addresses that are in no narrower range have the world's identity.
		g.entities = append(g.entities, selector{{source: reserved, key: "world-ipv4", operator: policy.Exists}})
	}
	if len(g.ranges)+len(g.workloads)+len(g.entities)+g.unknown+len(e.FromCIDRSet)+len(e.ToCIDRSet) == 0 {
		g.everyone = len(e.ToPorts)+len(e.ICMPs) > 0
	}
	return g
}

func portsOf(e policy.Entry, verdict rank) map[rank][]portBlock {
	ports := map[rank][]portBlock{}
	if len(e.ToPorts)+len(e.ICMPs) == 0 {
		ports[verdict] = []portBlock{{}}
	}
	for _, rule := range e.ToPorts {
		r := verdict
		if l7 := rule.Rules; l7 != nil && len(l7.HTTP)+len(l7.DNS)+len(l7.Kafka)+len(l7.L7) > 0 {
			r = proxied
		}
		for _, port := range rule.Ports {
			ports[r] = append(ports[r], blocksOf(port)...)
		}
	}
	for _, rule := range e.ICMPs {
		for _, field := range rule.Fields {
			ports[verdict] = append(ports[verdict], icmpBlock(field))
		}
	}
	return ports
}

func rangesOf(e policy.Entry, minor int) (ranges []addressRange) {
	for _, cidr := range slices.Concat(e.FromCIDR, e.ToCIDR) {
		ranges = append(ranges, addressRange{prefix: cidr.Prefix()})
	}
	for _, set := range slices.Concat(e.FromCIDRSet, e.ToCIDRSet) {
		whole := addressRange{prefix: set.CIDR.Prefix()}
		var rest netipx.IPSetBuilder
		rest.AddPrefix(whole.prefix)
		for _, except := range set.Except {
			whole.except = append(whole.except, except.Prefix())
			rest.RemovePrefix(except.Prefix())
		}
		if minor >= firstWithExceptions {
			ranges = append(ranges, whole)
			continue
		}
		pieces, _ := rest.IPSet() // The error is for what is no range, which is left out.
		for _, piece := range pieces.Prefixes() {
			ranges = append(ranges, addressRange{prefix: piece})
		}
	}
	return slices.DeleteFunc(ranges, func(r addressRange) bool { return !r.prefix.IsValid() })
}

// namedRanges lists the ranges that the agent gives an identity for these rules, whomever they select.
func namedRanges(rules policy.Rules, minor int) (named []netip.Prefix) {
	for _, r := range rules {
		for _, e := range slices.Concat(r.Ingress, r.IngressDeny, r.Egress, r.EgressDeny) {
			for _, one := range rangesOf(e, minor) {
				named = append(append(named, one.prefix), one.except...)
			}
		}
	}
	return named
}
