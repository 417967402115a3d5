package ways

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"github.com/netreap/netreap/pkg/explain"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/workload"
)

// Via is a kind of way.
type Via string

// The kinds.
const (
	// Direct is to the destination's own address.
	Direct Via = "direct"
	// Mapped is to a port of the destination's node.
	Mapped Via = "mapped"
)

// Way is one way to make a connection.
type Way struct {
	Via Via `json:"via"`
	// FromNode and ToNode are where the ends are, for those that are on a node.
	FromNode string `json:"fromNode,omitempty"`
	ToNode   string `json:"toNode,omitempty"`
	// Mapping is set for a Mapped way.
	Mapping *workload.MappedPort `json:"mapping,omitempty"`
	// Supposed says that Nomad has yet to choose the mapped port, so that its number is one of several possible.
	Supposed bool `json:"supposed,omitempty"`
	// SourceSees and DestinationSees say what each end's rules take the other for, on a Mapped way.
	SourceSees      string `json:"sourceSees,omitempty"`
	DestinationSees string `json:"destinationSees,omitempty"`
	// Unknown says why there is no verdict, if so.
	Unknown string `json:"unknown,omitempty"`
	Allowed bool   `json:"allowed"`
	explain.Verdict
}

// Between lists the ways to a port of the destination, the direct ones first. Of direct ways that fare alike, it gives one.
func (s *Site) Between(from, to Party, port uint16, protocol string) ([]Way, error) {
	var direct, mapped []Way
	for _, destination := range endsOf(to) {
		for _, source := range s.unlike(endsOf(from), destination.node()) {
			way, err := s.direct(source, destination, port, protocol)
			if err != nil {
				return nil, err
			}
			if !slices.ContainsFunc(direct, way.Resembles) {
				direct = append(direct, way)
			}
			for _, mapping := range s.mappings(source, destination, port, protocol) {
				if way, err = s.mapped(source, destination, mapping, protocol); err != nil {
					return nil, err
				}
				way.Supposed = slices.ContainsFunc(destination.place.Mapped, func(m workload.MappedPort) bool { return m.Label == mapping.Label && m.Port == 0 })
				mapped = append(mapped, way)
			}
		}
	}
	return append(direct, mapped...), nil
}

// Resembles says whether two ways differ only in their nodes and in the number of a mapped port.
func (w Way) Resembles(other Way) bool {
	return w.Via == other.Via && w.Unknown == other.Unknown && w.SourceSees == other.SourceSees && w.DestinationSees == other.DestinationSees &&
		w.advertised() == other.advertised() && reflect.DeepEqual(w.Verdict, other.Verdict)
}

func (w Way) advertised() bool { return w.Mapping != nil && len(w.Mapping.Services) > 0 }

func endsOf(p Party) (ends []end) {
	for i := range p.Places {
		ends = append(ends, end{p, &p.Places[i]})
	}
	if len(ends) == 0 {
		return []end{{Party: p}}
	}
	return ends
}

// unlike leaves out the sources that would fare as an earlier one does toward a destination on that node.
func (s *Site) unlike(sources []end, destination *Node) []end {
	type kind struct {
		report.Settings
		unknown, labels, bypass         string
		beside, audit, isolated, unread bool
	}
	seen := map[kind]bool{}
	return slices.DeleteFunc(sources, func(e end) bool {
		if e.place == nil {
			return false
		}
		p := e.place
		k := kind{p.Node.Settings, p.Node.Unknown, fmt.Sprint(p.Node.Labels), p.Bypass, p.Node == destination, p.Audit, p.Isolated, p.Unread || p.Omitted}
		before := seen[k]
		seen[k] = true
		return before
	})
}

func (s *Site) direct(source, destination end, port uint16, protocol string) (Way, error) {
	egress := question{destination.seenFrom(source.node()), port, protocol, false}
	ingress := question{source.seenFrom(destination.node()), port, protocol, true}
	if source.place != nil && destination.Node != nil && destination.Node != source.node() {
		// It leaves with its node's address.
		ingress.peer = nodeSeenFrom(destination.Node, source.node())
	}
	way, err := s.decideBoth(Way{Via: Direct}, source, destination, egress, ingress)
	if p := destination.place; !way.Allowed && p != nil && p.Identity == 0 && p.Node.AllowChecks && slices.Contains(ingress.peer.Labels, LabelHost) &&
		workload.IsDynamic(port) && slices.ContainsFunc(p.Checks, func(c workload.CheckedPort) bool { return c.Port == 0 }) {
		way.doubt("a check has a port that Nomad has yet to choose, and it may be this one")
	}
	way.doubt(s.cutTunnel(source, destination, way.Allowed))
	for _, pair := range [][2]end{{source, destination}, {destination, source}} {
		// reserved:host is the other end's own node, and reserved:remote-node may be any node.
		if slices.Contains(pair[0].Labels, LabelHost) {
			way.doubt(s.firewalled(pair[1].node()))
		} else if slices.Contains(pair[0].Labels, LabelRemoteNode) {
			way.doubt(s.firewalled(s.nodes...))
		}
	}
	return way, err
}

// mappings lists the destination's mapped ports that lead to the port.
// If Nomad has yet to choose one's number, it is listed once for each number that may fare differently.
func (s *Site) mappings(source, destination end, port uint16, protocol string) (found []workload.MappedPort) {
	onlyLabel := source.node() == nil && !source.Address.IsValid()
	if destination.place == nil || onlyLabel || !strings.EqualFold(protocol, "tcp") && !strings.EqualFold(protocol, "udp") {
		return nil
	}
	for _, m := range destination.place.Mapped {
		switch {
		case m.To != port || source.Address.IsValid() && m.Address.IsValid() && m.Address.Is4() != source.Address.Unmap().Is4():
		case m.Address.IsLoopback() && source.Node != destination.node():
		case m.Port != 0:
			found = append(found, m)
		default:
			for _, m.Port = range s.engine.Edges(workload.FirstDynamic, workload.LastDynamic) {
				found = append(found, m)
			}
		}
	}
	return found
}

// mapped follows a connection through the node's DNAT. A workload's connection to another
// node leaves with its own node's address. One to its own node keeps its identity.
func (s *Site) mapped(source, destination end, m workload.MappedPort, protocol string) (Way, error) {
	from, to := source.node(), destination.node()
	egress := question{nodeSeenFrom(from, to), m.Port, protocol, false}
	ingress := question{source.seenFrom(to), m.To, protocol, true}
	if source.place != nil && from != to {
		ingress.peer = nodeSeenFrom(to, from)
	}
	way := Way{Via: Mapped, Mapping: &m, DestinationSees: nameOf(ingress.peer)}
	if source.place != nil {
		way.SourceSees = nameOf(egress.peer)
	}
	way, err := s.decideBoth(way, source, destination, egress, ingress)
	way.doubt(s.firewalled(from, to))
	for _, node := range []*Node{from, to} {
		if node != nil && node.Unusual != "" {
			way.doubt(fmt.Sprintf("the agent on %s has %s, with which netreap does not know what a mapped port's ends see", node.Name, node.Unusual))
		}
	}
	if m.Address.IsValid() && len(to.Addresses) > 0 && !slices.Contains(to.Addresses, m.Address) && from != to && from != nil {
		way.doubt(fmt.Sprintf("%s is not the address by which Cilium knows %s", m.Address, to.Name))
	}
	return way, err
}

func nameOf(peer explain.Peer) string {
	switch {
	case peer.Address.IsValid():
		return peer.Address.String()
	case slices.Contains(peer.Labels, LabelHost), slices.Contains(peer.Labels, LabelRemoteNode):
		return strings.TrimPrefix(peer.Labels[0], "reserved:")
	}
	return "the source"
}

func (s *Site) decideBoth(way Way, source, destination end, egress, ingress question) (Way, error) {
	if node := source.node(); node != nil {
		way.FromNode = node.Name
	}
	if node := destination.node(); node != nil {
		way.ToNode = node.Name
	}
	var errEgress, errIngress error
	way.Egress, errEgress = s.decide(source, egress)
	way.Ingress, errIngress = s.decide(destination, ingress)
	way.Allowed = way.Verdict.Allowed()
	if way.Egress.Unknown != "" && way.Ingress.Allowed || way.Ingress.Unknown != "" && (way.Egress.Allowed || way.Egress.Unknown != "") {
		way.doubt(cmp.Or(way.Egress.Unknown, way.Ingress.Unknown))
	}
	way.doubt(cmp.Or(s.unknownAt(source, egress.peer), s.unknownAt(destination, ingress.peer)))
	return way, errors.Join(errEgress, errIngress)
}

// doubt replaces the verdict with the reason why there is none. It ignores an empty reason, and keeps an earlier one.
func (w *Way) doubt(reason string) {
	if reason != "" && w.Unknown == "" {
		w.Unknown, w.Allowed, w.Verdict = reason, false, explain.Verdict{}
	}
}

// Answer sums up some ways.
type Answer int

// The answers.
const (
	// Allowed means that every way that a caller would take is allowed: the direct ones, and the mapped ports that a service advertises.
	Allowed Answer = iota
	// Denied means that every way is denied.
	Denied
	// Unsettled means that the ways disagree, or that one has no verdict.
	Unsettled
)

// Sum gives one answer for all the ways. If none is direct, every mapped port counts as one that a caller would take.
func Sum(ways []Way) Answer {
	onlyMapped := !slices.ContainsFunc(ways, func(w Way) bool { return w.Via == Direct })
	switch {
	case !slices.ContainsFunc(ways, func(w Way) bool { return w.Allowed || w.Unknown != "" }):
		return Denied
	case !slices.ContainsFunc(ways, func(w Way) bool { return !w.Allowed && (w.Via == Direct || w.advertised() || onlyMapped) }):
		return Allowed
	}
	return Unsettled
}

// Target is what a caller connects to, for a Mapped way of an allocation that runs.
func (w Way) Target() netip.AddrPort { return netip.AddrPortFrom(w.Mapping.Address, w.Mapping.Port) }
