package draft

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/netreap/netreap/pkg/flow"
	"github.com/netreap/netreap/pkg/flow/impact"
	"github.com/netreap/netreap/pkg/policy/judge"
	"github.com/netreap/netreap/pkg/workload"
)

const (
	dnsPort = 53
	// oftenSeen is how many connections earn an outside address its own entry, on a port that has too many addresses to list.
	oftenSeen = 10
	// mostNamed is how many of the kinds that a section leaves out for one reason are named in its comments.
	mostNamed = 5
)

// rule governs one group.
type rule struct {
	selector        []label
	ingress, egress section
}

// section is one direction of a rule.
type section struct {
	// closes is false where the stored policies have closed the direction already.
	closes  bool
	entries []*entry
	// leftOut has a comment for each thing that was seen and is not allowed.
	leftOut []string
}

// entry allows one peer on some ports.
type entry struct {
	peer
	ports []port
	// evidence has the comments that say why the entry is there.
	evidence []string
}

// peer is what an entry is for. One of its lists, or the name, is set.
type peer struct {
	selector  []label
	entities  []string
	addresses []netip.Addr
	name      string
	// icmp and lookups give the same peer a separate entry: Cilium refuses ICMP and ports in one entry, and DNS rules must be only on the DNS port.
	icmp, lookups bool
}

func (p peer) equal(o peer) bool {
	return p.name == o.name && p.icmp == o.icmp && p.lookups == o.lookups &&
		slices.Equal(p.selector, o.selector) && slices.Equal(p.entities, o.entities) && slices.Equal(p.addresses, o.addresses)
}

type port struct {
	protocol    flow.Protocol
	first, last uint16
}

// builder makes one section.
type builder struct {
	*drafter
	section
	group *impact.Group
	side  flow.Side
	// crowded are the ports on which the group talks to too many outside addresses to list.
	crowded map[port]bool
	// learns says that the group's look-ups must pass the agent's proxy, where toFQDNs learns addresses.
	learns bool
}

func (b *builder) other(r *flow.Record) flow.End {
	if b.side == flow.Ingress {
		return r.From
	}
	return r.To
}

func (d *drafter) section(g *impact.Group, side flow.Side) section {
	isOpen := func(s *judge.Subject) bool { return !s.Closed(side == flow.Ingress) }
	if g.AlwaysClosed || !slices.ContainsFunc(d.stored.Subjects(g), isOpen) {
		return section{}
	}
	b := &builder{drafter: d, section: section{closes: true}, group: g, side: side, crowded: map[port]bool{}}
	var needed, unanswered, suspect []*flow.Record
	for _, r := range d.records[endSide{g.End, side}] {
		if r.Suspect {
			suspect = append(suspect, r)
		}
		switch {
		case r.Scan || b.other(r) == flow.Crowd && r.Verdict == flow.Unanswered:
			b.leaveOut(r, "it looks like a scan", side == flow.Egress || !r.From.IsEndpoint())
		case r.Verdict == flow.Unanswered:
			unanswered = append(unanswered, r)
		case r.Needed() && d.stored.Passes(r):
			needed = append(needed, r)
			b.crowded[port{r.Protocol, r.Port, r.Port}] = b.crowded[port{r.Protocol, r.Port, r.Port}] || b.other(r) == flow.Crowd
			b.learns = b.learns || d.Names && r.To.Class == flow.Outside && r.To.Name != "" && !d.stored.Granted(r, side)
		}
	}
	for _, r := range needed {
		if !d.stored.Granted(r, side) || b.learns && b.isDNS(r) {
			b.allow(r)
		}
	}
	b.allowChecks()
	if b.learns && !slices.ContainsFunc(b.entries, func(e *entry) bool { return e.lookups }) {
		b.add(peer{entities: []string{"host", "remote-node", "world"}, lookups: true}, "Look-ups, from which the agent learns the addresses of names.", port{"ANY", dnsPort, dnsPort})
	}
	wasOpen := func(r *flow.Record) bool { return r.Open && !r.To.IsNode() }
	if side == flow.Egress && slices.ContainsFunc(needed, wasOpen) && !slices.ContainsFunc(needed, b.isDNS) && !b.learns {
		b.note(g, "it holds connections open, and was never seen to look a name up, so it gets no DNS: restart it and draft again, or it may fail to connect anew")
	}
	b.leaveOutSome(unanswered, "nothing answered")
	b.leaveOutSome(suspect, "it was seen only during a scan")
	return b.section
}

func (b *builder) isDNS(r *flow.Record) bool {
	return (r.Protocol == flow.UDP || r.Protocol == flow.TCP) && (r.Port == dnsPort || r.Port == b.DNSPort && r.Port != 0 && r.To.IsNode())
}

// leaveOut says in a comment that the record is not allowed. With loudly, the command warns of it too.
func (b *builder) leaveOut(r *flow.Record, why string, loudly bool) {
	b.leftOut = append(b.leftOut, fmt.Sprintf("Left out, since %s: %s", why, b.describe(r)))
	if loudly {
		b.note(b.group, "%s is left out, since %s", r, why)
	}
}

// leaveOutSome names the first few records, and counts the rest. It names no
// outside address, since those are only the ones that a scan happened to begin with.
func (b *builder) leaveOutSome(records []*flow.Record, why string) {
	named := 0
	for _, r := range records {
		if !b.other(r).Address.IsValid() && named < mostNamed {
			b.leaveOut(r, why, r.Verdict == flow.Unanswered && b.side == flow.Egress)
			named++
		}
	}
	if rest := len(records) - named; rest > 0 {
		b.leftOut = append(b.leftOut, fmt.Sprintf("Left out, since %s: %d more, which `netreap flows` lists.", why, rest))
	}
}

func (b *builder) describe(r *flow.Record) string {
	connections := "connections"
	if r.Count == 1 {
		connections = "connection"
	}
	return fmt.Sprintf("%s, %s: %d %s, %s to %s", b.other(r), r.PortText(), r.Count, connections, flow.Stamp(r.First), flow.Stamp(r.Last))
}

func (b *builder) allow(r *flow.Record) {
	on, fits := b.portOf(r)
	if !fits {
		b.leaveOut(r, "it has too many ports to list: add the range that it needs", true)
		return
	}
	to, evidence := peer{icmp: r.Protocol.IsICMP(), lookups: b.learns && b.isDNS(r)}, b.describe(r)
	switch other := b.other(r); {
	case other.IsEndpoint():
		var why string
		if to.selector, why = b.selector(other); why != "" {
			b.leaveOut(r, why, true)
			return
		}
	case other.IsNode():
		to.entities = b.nodes(r)
	case other == flow.Crowd && b.side == flow.Ingress && r.Protocol == flow.TCP:
		to.entities = []string{"world"}
	case other == flow.Crowd:
		b.leaveOut(r, "they are too many to list: add their ranges, or the entity world", true)
		return
	case other.Name == "" && b.crowded[port{r.Protocol, r.Port, r.Port}] && (b.side == flow.Ingress && r.Protocol == flow.TCP || r.Count < oftenSeen && !r.Open):
		return
	case other.Name == "":
		to.addresses = []netip.Addr{other.Address}
	default:
		if b.Names {
			b.add(peer{name: other.Name, icmp: to.icmp}, evidence, on)
			evidence = "Its addresses so far, for what was looked up before this policy. Remove them once the tasks have restarted."
		} else {
			b.note(b.group, "%s is allowed only at the addresses that it has had, since toFQDNs needs --enable-l7-proxy on every agent", other)
		}
		to.addresses = r.Addresses
	}
	if len(to.addresses) > 0 && !b.Ranges && !slices.ContainsFunc(b.entries, func(e *entry) bool { return len(e.addresses) > 0 }) {
		b.note(b.group, "Cilium 1.15 drops an address for a moment when a rule first names it: see docs/default-deny.md before you apply this")
	}
	b.add(to, evidence, on)
	if r.Mapped {
		b.note(b.group, "%s calls its mapped port, and is allowed only from the same node: call it by name, or also allow remote-node", r.From)
	}
}

// portOf returns the port or range to allow. fits is false for a record of many ports that no known range explains.
func (b *builder) portOf(r *flow.Record) (p port, fits bool) {
	lowest, highest := r.Ports()
	dynamic := workload.IsDynamic(lowest) && workload.IsDynamic(highest) && !r.Protocol.IsICMP()
	listener := b.stored.Groups[r.To]
	switch {
	case b.isDNS(r):
		// An answer that is too long for a datagram is asked for again by TCP.
		return port{"ANY", r.Port, r.Port}, true
	case dynamic && b.Ranges && (listener != nil && listener.Dynamic || r.Port == 0):
		return port{r.Protocol, workload.FirstDynamic, workload.LastDynamic}, true
	case dynamic && r.Port != 0 && (r.To.IsNode() || listener != nil && listener.Dynamic):
		b.note(b.group, "%s is allowed on that port alone, which Nomad may have chosen for one allocation: give the port a `to` and call it by name, or make it static", r)
	}
	return port{r.Protocol, r.Port, r.Port}, r.Port != 0
}

// nodes returns the entities to allow for a record whose other end is a node. Where another node is
// allowed, so is the workload's own, since its next allocation may be placed on that other node.
// DNS is allowed to all nodes, since their resolvers stand in for the local one.
func (b *builder) nodes(r *flow.Record) []string {
	if b.side == flow.Egress && !b.isDNS(r) && !r.Protocol.IsICMP() {
		b.note(b.group, "it calls %s of a node. If that is a job's mapped port, the call can fail once either job is placed elsewhere: call the job by name", r.PortText())
	}
	if b.other(r).Class == flow.RemoteNode || b.side == flow.Egress && r.Port == b.DNSPort && r.Port != 0 {
		return []string{"host", "remote-node"}
	}
	if b.side == flow.Ingress && !b.group.IsChecked(r.Port) {
		b.note(b.group, "%s is allowed only from its own node: also allow remote-node if the caller may come to run on another", r)
	}
	return []string{"host"}
}

// allowChecks adds the checks that the job declares, whether or not one has been seen.
func (b *builder) allowChecks() {
	if b.side != flow.Ingress {
		return
	}
	var ports []port
	for _, checked := range b.group.Checks {
		ports = append(ports, port{flow.TCP, checked, checked})
	}
	if b.group.DynamicCheck && b.Ranges {
		ports = append(ports, port{flow.TCP, workload.FirstDynamic, workload.LastDynamic})
	}
	for _, p := range ports {
		check := &flow.Record{Kind: flow.Kind{From: flow.End{Class: flow.Host}, To: b.group.End, Protocol: flow.TCP}, Lowest: p.first, Highest: p.last}
		if b.stored.Passes(check) && !b.stored.Granted(check, flow.Ingress) {
			b.add(peer{entities: []string{"host"}}, "A health check that the job declares.", p)
		}
	}
}

func (b *builder) add(to peer, evidence string, p port) {
	// The records of one peer come together, so its entry is among the last.
	at := len(b.entries) - 1
	for ; at >= 0 && !b.entries[at].equal(to); at-- {
	}
	if at < 0 {
		at, b.entries = len(b.entries), append(b.entries, &entry{peer: to})
	}
	e := b.entries[at]
	if !slices.Contains(e.evidence, evidence) {
		e.evidence = append(e.evidence, evidence)
	}
	if slices.Contains(e.ports, p) {
		return
	}
	if p.first != p.last {
		e.evidence = append(e.evidence, "Nomad chooses the port anew for each allocation, from this range.")
	}
	e.ports = append(e.ports, p)
	slices.SortFunc(e.ports, func(a, b port) int { return cmp.Or(cmp.Compare(a.protocol, b.protocol), cmp.Compare(a.first, b.first)) })
}
