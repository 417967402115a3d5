package hubble

import (
	"net/netip"
	"time"

	flowpb "github.com/cilium/cilium/api/v1/flow"
	monitor "github.com/cilium/cilium/pkg/monitor/api"

	"github.com/netreap/netreap/pkg/flow"
	"github.com/netreap/netreap/pkg/flow/record"
)

// Event is a sighting that has identities in place of its parties, or a count of lost events.
type Event struct {
	record.Sighting
	FromIdentity, ToIdentity uint32
	Lost                     uint64
}

// The types of ICMP's echo messages.
const (
	echoRequest, echoReply   = 8, 0
	echoRequest6, echoReply6 = 128, 129
)

// read makes an Event of one of Hubble's flows. It returns false for a flow that tells nothing new.
//
// A packet is traced at several points, and only two of them have the identities that a policy judged:
// where it leaves an endpoint of this node, and where it is handed to one.
func read(f *flowpb.Flow, at time.Time) (e Event, tells bool) {
	source, errSource := netip.ParseAddr(f.GetIP().GetSource())
	destination, errDestination := netip.ParseAddr(f.GetIP().GetDestination())
	protocol, from, to := ports(f.GetL4())
	if errSource != nil || errDestination != nil || protocol == "" {
		return e, false
	}
	e = Event{FromIdentity: f.GetSource().GetIdentity(), ToIdentity: f.GetDestination().GetIdentity()}
	e.Time, e.Protocol, e.Client, e.Server = at, protocol, netip.AddrPortFrom(source, from), netip.AddrPortFrom(destination, to)
	for _, name := range f.GetDestinationNames() {
		name = record.PlainName(name)
		if other := min(e.Name, name); other != "" {
			e.Aliases = append(e.Aliases, other)
		}
		e.Name = max(e.Name, name)
	}
	flags := f.GetL4().GetTCP().GetFlags()
	first := protocol != flow.TCP && f.GetTraceReason() != flowpb.TraceReason_ESTABLISHED || flags.GetSYN() && !flags.GetACK()
	switch point := f.GetTraceObservationPoint(); {
	case f.GetVerdict() == flowpb.Verdict_DROPPED:
		if e.Sign, e.Side = record.LateDrop, flow.Ingress; first {
			e.Sign = record.Drop
		}
		if f.GetTrafficDirection() == flowpb.TrafficDirection_EGRESS {
			e.Side = flow.Egress
		}
		return e, byPolicy(f) && to != 0
	case f.GetEventType().GetType() != monitor.MessageTypeTrace:
		return e, false
	case flags.GetSYN() && flags.GetACK(), protocol != flow.TCP && f.GetIsReply().GetValue():
		e.Sign, e.Client, e.Server = record.Answer, e.Server, e.Client
		return e, true
	case f.GetIsReply() == nil || f.GetIsReply().GetValue() || to == 0:
		return e, false
	case point == flowpb.TraceObservationPoint_TO_ENDPOINT:
		e.Side = flow.Ingress
	case f.GetSource().GetID() != 0 && leaves(point):
		e.Side = flow.Egress
	default:
		return e, false
	}
	if e.Sign = record.Ongoing; first {
		e.Sign = record.Opening
	}
	// A reset with no ACK is how a half-open scan ends.
	return e, first || flags.GetACK() || protocol != flow.TCP
}

func leaves(point flowpb.TraceObservationPoint) bool {
	switch point {
	case flowpb.TraceObservationPoint_TO_STACK, flowpb.TraceObservationPoint_TO_OVERLAY, flowpb.TraceObservationPoint_TO_HOST,
		flowpb.TraceObservationPoint_TO_NETWORK, flowpb.TraceObservationPoint_TO_PROXY:
		return true
	default:
		return false
	}
}

// byPolicy says whether a policy caused a drop. That includes a request that an HTTP or DNS rule refused.
func byPolicy(f *flowpb.Flow) bool {
	reason := f.GetDropReasonDesc()
	return reason == flowpb.DropReason_POLICY_DENIED || reason == flowpb.DropReason_POLICY_DENY || f.GetType() == flowpb.FlowType_L7
}

// ports gives a packet's protocol and ports. ICMP has no ports, so the type of an echo request stands in
// for the server's: it is the destination of a request, and the source of a reply.
func ports(l4 *flowpb.Layer4) (protocol flow.Protocol, from, to uint16) {
	type ported interface {
		GetSourcePort() uint32
		GetDestinationPort() uint32
	}
	of := func(protocol flow.Protocol, p ported) (flow.Protocol, uint16, uint16) {
		return protocol, uint16(p.GetSourcePort()), uint16(p.GetDestinationPort())
	}
	echo := func(protocol flow.Protocol, kind uint32, request, reply uint16) (flow.Protocol, uint16, uint16) {
		switch uint16(kind) {
		case request:
			return protocol, 0, request
		case reply:
			return protocol, request, 0
		}
		return "", 0, 0
	}
	switch p := l4.GetProtocol().(type) {
	case *flowpb.Layer4_TCP:
		return of(flow.TCP, p.TCP)
	case *flowpb.Layer4_UDP:
		return of(flow.UDP, p.UDP)
	case *flowpb.Layer4_SCTP:
		return of(flow.SCTP, p.SCTP)
	case *flowpb.Layer4_ICMPv4:
		return echo(flow.ICMP, p.ICMPv4.GetType(), echoRequest, echoReply)
	case *flowpb.Layer4_ICMPv6:
		return echo(flow.ICMPv6, p.ICMPv6.GetType(), echoRequest6, echoReply6)
	}
	return "", 0, 0
}
