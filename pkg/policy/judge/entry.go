package judge

import (
	"cmp"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/cilium/cilium/pkg/fqdn/matchpattern"

	"github.com/netreap/netreap/pkg/explain"
	"github.com/netreap/netreap/pkg/policy"
)

// Entry is one allow or deny.
type Entry struct {
	explain.Origin
	// closes says that its rule turns on default-deny, and ranges that it has a CIDR.
	closes, ranges bool
	// An entry with no ports matches every port.
	peers []peerPart
	ports []portPart
	// lookups pick the names that its DNS rules let the subject look up.
	lookups []func(name string) bool
}

// peerPart is one item of an entry's lists of peers.
type peerPart struct {
	text    func() string
	matches func(*Peer) bool
	byName  bool
	used    bool
}

// portPart is one port, range or type. An empty protocol is TCP, UDP and SCTP.
type portPart struct {
	protocol    string
	first, last uint16
	used        bool
}

// Ingress says whether the entry is in ingress or ingressDeny.
func (e *Entry) Ingress() bool { return strings.HasPrefix(e.Section, "ingress") }

// Denies says whether the entry is a deny.
func (e *Entry) Denies() bool { return strings.HasSuffix(e.Section, "Deny") }

func newEntry(origin explain.Origin, written policy.Entry) *Entry {
	e := &Entry{Origin: origin}
	e.Authenticated = written.Authentication != nil && written.Authentication.Mode != "disabled"
	for _, rule := range written.ToPorts {
		e.addPorts(rule)
	}
	for _, rule := range written.ICMPs {
		for _, field := range rule.Fields {
			part := portPart{protocol: "ICMP", first: uint16(field.Type), last: uint16(field.Type)}
			if field.Family == "IPv6" {
				part.protocol = "ICMPv6"
			}
			if field.Type == 0 {
				part.last = math.MaxUint8
			}
			e.ports = append(e.ports, part)
		}
	}
	e.addPeers(written)
	if len(e.peers) == 0 && len(written.ToPorts)+len(written.ICMPs) > 0 {
		e.addPeer("everyone", func(*Peer) bool { return true })
	}
	return e
}

func (e *Entry) addPorts(rule policy.PortRule) {
	for _, port := range rule.Ports {
		number, err := strconv.ParseUint(cmp.Or(port.Port, "0"), 0, 16)
		if err != nil {
			// A port label matches nothing here. Package portlabels makes separate rules with each workload's numbers.
			e.ports = append(e.ports, portPart{protocol: "none", used: true})
			continue
		}
		part := portPart{protocol: strings.ToUpper(port.Protocol), first: uint16(number), last: max(uint16(number), uint16(port.EndPort))}
		if part.protocol == "ANY" {
			part.protocol = ""
		}
		if number == 0 {
			part.last = math.MaxUint16
		}
		e.ports = append(e.ports, part)
	}
	e.Proxied = e.Proxied || rule.Rules != nil || rule.TerminatingTLS != nil || rule.OriginatingTLS != nil || len(rule.ServerNames) > 0
	if rule.Rules != nil {
		for _, name := range rule.Rules.DNS {
			e.lookups = append(e.lookups, NameMatcher(name))
		}
	}
}

func (e *Entry) addPeer(text string, matches func(*Peer) bool) {
	e.peers = append(e.peers, peerPart{text: func() string { return text }, matches: matches})
}

func (e *Entry) addPeers(w policy.Entry) {
	for _, written := range slices.Concat(w.FromEndpoints, w.ToEndpoints) {
		s := newSelector(written)
		e.peers = append(e.peers, peerPart{text: s.String, matches: func(p *Peer) bool { return s.matches(p.labels) }})
	}
	for _, entity := range slices.Concat(w.FromEntities, w.ToEntities) {
		e.addPeer(string(entity), func(p *Peer) bool { return p.isOf(entity) })
	}
	for _, nodes := range slices.Concat(w.FromNodes, w.ToNodes) {
		// A Peer does not say which node it is, so every other node matches.
		e.addPeer("nodes with "+newSelector(nodes).String(), func(p *Peer) bool { return p.is("remote-node") })
	}
	ranges := slices.Concat(w.FromCIDRSet, w.ToCIDRSet)
	for _, cidr := range slices.Concat(w.FromCIDR, w.ToCIDR) {
		ranges = append(ranges, policy.CIDRRule{CIDR: cidr})
	}
	e.ranges = len(ranges) > 0
	for _, r := range ranges {
		e.addPeer(string(r.CIDR), rangeMatcher(r))
	}
	for _, name := range w.ToFQDNs {
		matches := NameMatcher(name)
		e.addPeer(cmp.Or(name.MatchName, name.MatchPattern), func(p *Peer) bool { return p.Name != "" && matches(p.Name) })
		e.peers[len(e.peers)-1].byName = true
	}
}

func rangeMatcher(r policy.CIDRRule) func(*Peer) bool {
	within, except := r.CIDR.Prefix(), make([]netip.Prefix, len(r.Except))
	for i, cidr := range r.Except {
		except[i] = cidr.Prefix()
	}
	return func(p *Peer) bool {
		if !p.Address.IsValid() {
			return p.isOutside() && within.Bits() == 0 && within.Addr().Is4()
		}
		return within.Contains(p.Address) && !slices.ContainsFunc(except, func(e netip.Prefix) bool { return e.Contains(p.Address) })
	}
}

// NameMatcher returns a function that takes names in lower case, with no final dot.
func NameMatcher(name policy.FQDN) func(string) bool {
	if name.MatchName != "" {
		wanted := strings.ToLower(strings.TrimSuffix(name.MatchName, "."))
		return func(name string) bool { return name == wanted }
	}
	pattern, err := matchpattern.ValidateWithoutCache(matchpattern.Sanitize(name.MatchPattern))
	return func(name string) bool { return err == nil && pattern.MatchString(name+".") }
}

func (p *portPart) has(q Question) bool {
	return p.first <= q.Port && q.Port <= p.last && (p.protocol == q.Protocol || p.protocol == "" && !strings.HasPrefix(q.Protocol, "ICMP"))
}

func (p *portPart) String() string {
	ports := strconv.Itoa(int(p.first))
	if p.last != p.first {
		ports = fmt.Sprintf("%d-%d", p.first, p.last)
	}
	return ports + "/" + strings.ToLower(cmp.Or(p.protocol, "any"))
}

func (e *Entry) hasPort(q Question) bool {
	for i := range e.ports {
		if e.ports[i].has(q) {
			return true
		}
	}
	return len(e.ports) == 0
}

// hasPeer says whether the entry matches the peer. With byName it tries only the DNS names, and without it only the other peers.
func (e *Entry) hasPeer(peer *Peer, byName bool) bool {
	for i := range e.peers {
		if e.peers[i].byName == byName && e.peers[i].matches(peer) {
			return true
		}
	}
	return false
}

func (e *Entry) use(q Question) {
	if !e.hasPort(q) {
		return
	}
	fits := false
	for i := range e.peers {
		if e.peers[i].matches(q.Peer) {
			e.peers[i].used, fits = true, true
		}
	}
	for i := range e.ports {
		e.ports[i].used = e.ports[i].used || fits && e.ports[i].has(q)
	}
}

// Unused lists the peers and the ports that Subject.Use has not marked, and says whether that is all of them.
func (e *Entry) Unused() (peers, ports []string, whole bool) {
	for _, p := range e.peers {
		if !p.used {
			peers = append(peers, p.text())
		}
	}
	for _, p := range e.ports {
		if !p.used {
			ports = append(ports, p.String())
		}
	}
	return peers, ports, len(peers) == len(e.peers)
}
