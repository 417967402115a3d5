package policy

import (
	"bytes"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// The labels by which rules know the node itself, the other nodes, and all that is outside the cluster.
const (
	LabelHost       = reserved + "host"
	LabelRemoteNode = reserved + "remote-node"
	LabelWorld      = reserved + "world"
)

// MayHaveHostRules is a quick test that avoids decoding most policies. If it
// returns false, the result of Rules.JSON has no host rule.
func MayHaveHostRules(stored []byte) bool { return bytes.Contains(stored, []byte(`"nodeSelector"`)) }

// SplitHost separates the rules that have a nodeSelector from the others.
func (rs Rules) SplitHost() (host, workloads Rules) {
	for _, rule := range rs {
		if rule.NodeSelector != nil {
			host = append(host, rule)
		} else {
			workloads = append(workloads, rule)
		}
	}
	return host, workloads
}

// Connection is a connection between a node and a peer.
type Connection struct {
	// Ingress says that the peer opens it.
	Ingress bool
	// Labels are those of the peer's identity.
	Labels []string
	// Addr is the peer's address, if that is known.
	Addr netip.Addr
	// ByName says that the node finds the address in DNS, and ByCIDR that CIDR rules apply to the peer.
	ByName   bool
	ByCIDR   bool
	Port     uint16
	Protocol string
}

// Ruling is what host rules say of a connection. Where that depends on something
// unknown, it errs towards the connection passing, so a drop is certain.
type Ruling struct {
	// Closes says that they turn on default-deny for its direction.
	Closes, Allows, Denies bool
}

// Drops says whether the connection is dropped.
func (r Ruling) Drops() bool { return r.Denies || r.Closes && !r.Allows }

// With is the ruling of both sets of rules together.
func (r Ruling) With(o Ruling) Ruling {
	return Ruling{r.Closes || o.Closes, r.Allows || o.Allows, r.Denies || o.Denies}
}

// OnHost returns what the host rules say of a connection, on the node that has those labels.
func (rs Rules) OnHost(labels []string, c Connection) (ruling Ruling) {
	for _, rule := range rs {
		if rule.NodeSelector == nil || !rule.NodeSelector.Matches(labels...) {
			continue
		}
		staysOpen := rule.defaultAllows().Egress != nil
		if c.Ingress {
			staysOpen = rule.defaultAllows().Ingress != nil
		}
		for _, s := range rule.sections() {
			if s.ingress != c.Ingress {
				continue
			}
			for _, e := range *s.entries {
				matches := (e.hasPeers() || e.hasPorts()) && c.hasPeerOf(s, &e) && c.hasPortOf(&e)
				ruling = ruling.With(Ruling{!staysOpen, matches && !s.deny, matches && s.deny})
			}
		}
	}
	return ruling
}

func (c Connection) hasPeerOf(s section, e *Entry) bool {
	p, inDoubt := e.peers(s), !s.deny
	selects := func(peer Selector) bool { return peer.Matches(c.Labels...) }
	return !e.hasPeers() ||
		slices.ContainsFunc(*p.endpoints, selects) ||
		slices.ContainsFunc(withoutCluster(*p.entities), func(entity Entity) bool { return c.isOf(entity, inDoubt) }) ||
		len(*p.nodes) > 0 && slices.Contains(c.Labels, LabelRemoteNode) && (inDoubt || slices.ContainsFunc(*p.nodes, selects)) ||
		len(e.ToFQDNs) > 0 && c.ByName ||
		slices.ContainsFunc(*p.cidrs, func(cidr CIDR) bool { return c.isIn(CIDRRule{CIDR: cidr}, inDoubt) }) ||
		slices.ContainsFunc(*p.cidrSets, func(set CIDRRule) bool { return c.isIn(set, inDoubt) })
}

// InWorld says whether the peer is outside the cluster.
func (c Connection) InWorld() bool {
	return slices.ContainsFunc(c.Labels, func(label string) bool { return strings.HasPrefix(label, LabelWorld) })
}

func (c Connection) isOf(entity Entity, inDoubt bool) bool {
	switch entity {
	case "all":
		return true
	case "world":
		return c.InWorld()
	case "world-ipv4", "world-ipv6":
		// Only an agent with both families tells them apart.
		return c.InWorld() && inDoubt && (!c.Addr.IsValid() || c.Addr.Is4() == (entity == "world-ipv4"))
	case "cluster-mesh":
		return !c.InWorld() && inDoubt
	}
	return slices.Contains(c.Labels, reserved+string(entity))
}

func (c Connection) isIn(set CIDRRule, inDoubt bool) bool {
	holds := func(cidr CIDR) bool { return cidr.Prefix().Contains(c.Addr) }
	switch {
	case !c.ByCIDR:
		return false
	case !c.Addr.IsValid():
		return inDoubt || set.CIDR.Prefix().Bits() == 0 && len(set.Except) == 0
	}
	return holds(set.CIDR) && !slices.ContainsFunc(set.Except, holds)
}

// Prefix returns the range that the text names. It is invalid, and holds no address, if the text is neither a range nor an address.
func (c CIDR) Prefix() netip.Prefix {
	if address, err := netip.ParseAddr(string(c)); err == nil {
		return netip.PrefixFrom(address, address.BitLen())
	}
	prefix, _ := netip.ParsePrefix(string(c))
	return prefix.Masked()
}

func (c Connection) hasPortOf(e *Entry) bool {
	covers := func(p Port) bool {
		first, err := strconv.Atoi(p.Port)
		protocol := strings.ToUpper(p.Protocol)
		return (protocol == "" || protocol == "ANY" || protocol == c.Protocol) && !p.named() &&
			(err != nil || first == 0 || first <= int(c.Port) && int(c.Port) <= max(first, int(p.EndPort)))
	}
	return !e.hasPorts() || slices.ContainsFunc(e.ToPorts, func(rule PortRule) bool { return slices.ContainsFunc(rule.Ports, covers) })
}
