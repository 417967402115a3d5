package record

import (
	"net/netip"
	"time"

	"github.com/netreap/netreap/pkg/flow"
)

const (
	// A connection waits for its answer for one to two times handshakeTime, or until mostHandshakes more have begun.
	handshakeTime  = 2500 * time.Millisecond
	mostHandshakes = 4096
)

// client names a connection by the one end that no node rewrites between a packet and its reply.
type client struct {
	address  netip.AddrPort
	protocol flow.Protocol
	// side is unset for an Answer that was read before its Opening.
	side flow.Side
}

// handshake is a connection that has lately begun.
type handshake struct {
	Sighting
	// accepted says that it has had an Answer, and settled that it has been counted.
	accepted, settled bool
}

// handshakes are kept in two generations, of which the older ends at each turn.
type handshakes struct {
	young, old map[client]*handshake
	turned     time.Time
}

func newHandshakes() handshakes {
	return handshakes{young: map[client]*handshake{}, old: map[client]*handshake{}}
}

func (h *handshakes) find(s *Sighting, side flow.Side) *handshake {
	c := client{s.Client, s.Protocol, side}
	if found := h.young[c]; found != nil {
		return found
	}
	return h.old[c]
}

// See takes a sighting.
func (r *Recorder) See(s Sighting) {
	switch s.Sign {
	case Opening:
		r.opening(&s)
	case Answer:
		r.answer(&s)
	case Ongoing:
		r.ongoing(&s)
	case Open:
		r.note(&s, flow.Passed, 0, true)
	case Drop, LateDrop:
		r.drop(&s)
	}
}

// begin starts to track a connection. It returns nil for a packet that was sent again, or seen twice.
func (r *Recorder) begin(s *Sighting) *handshake {
	if before := r.handshakes.find(s, s.Side); before != nil {
		if before.Server == s.Server && before.Sign == s.Sign {
			return nil
		}
		r.giveUp(before)
	}
	if len(r.handshakes.young) >= mostHandshakes {
		r.turn(s.Time)
	}
	h := &handshake{Sighting: *s}
	r.handshakes.young[client{s.Client, s.Protocol, s.Side}] = h
	return h
}

func (r *Recorder) turn(now time.Time) {
	h := &r.handshakes
	for _, one := range h.old {
		r.giveUp(one)
	}
	clear(h.old)
	h.young, h.old, h.turned = h.old, h.young, now
}

// giveUp counts a connection that has not been answered. Without TCP, it may well need no answer.
func (r *Recorder) giveUp(h *handshake) {
	switch {
	case h.settled:
	case h.Protocol != flow.TCP:
		r.settle(h, flow.Passed, false)
	default:
		r.unsure = r.unsure || h.accepted && r.records[key{h.kind(), flow.Passed, h.Side}] == nil
		r.settle(h, flow.Unanswered, false)
	}
}

func (r *Recorder) settle(h *handshake, verdict flow.Verdict, proven bool) {
	h.settled = true
	r.note(&h.Sighting, verdict, 1, proven)
}

// cameThroughNode says whether a packet that arrives from a workload has just left that workload for a port of this node.
// It may arrive with the node's address, but keeps its port. Look-ups are left out, since they use ports up so fast that one would match by chance.
func (r *Recorder) cameThroughNode(s *Sighting) bool {
	left := &r.toHost[int(s.Client.Port())%len(r.toHost)]
	if s.Side == flow.Egress && s.To == Host && s.Server.Port() != 53 {
		*left = *s
	}
	return s.Side == flow.Ingress && left.From != nil && left.From.End == s.From.End && left.Protocol == s.Protocol &&
		left.Client.Port() == s.Client.Port() && s.Time.Sub(left.Time).Abs() < time.Second
}

func (r *Recorder) opening(s *Sighting) {
	s.Mapped = r.cameThroughNode(s)
	h := r.begin(s)
	if h == nil {
		return
	}
	if s.Protocol != flow.TCP && s.From != Outside && s.To != Outside {
		r.settle(h, flow.Passed, false)
	} else if early := r.handshakes.find(s, ""); early != nil && early.Server.Port() == s.Server.Port() {
		r.accept(h)
	}
}

func (r *Recorder) answer(s *Sighting) {
	awaited := false
	for _, side := range []flow.Side{flow.Egress, flow.Ingress} {
		if h := r.handshakes.find(s, side); h != nil && h.Sign == Opening {
			awaited = true
			r.accept(h)
		}
	}
	// Each processor has its own queue of events, so a reply can be read first.
	if !awaited {
		s.Side = ""
		if h := r.begin(s); h != nil {
			h.settled = true
		}
	}
}

// accept counts an answered connection as passed. For TCP from an outside client it waits for one more packet, since anybody can send a SYN under any address.
func (r *Recorder) accept(h *handshake) {
	if h.accepted = true; !h.settled && (h.From != Outside || h.Protocol != flow.TCP) {
		r.settle(h, flow.Passed, true)
	}
}

func (r *Recorder) ongoing(s *Sighting) {
	if h := r.handshakes.find(s, s.Side); h != nil && h.Sign == Opening && h.Server == s.Server {
		if h.accepted && !h.settled {
			r.settle(h, flow.Passed, true)
		}
		return
	}
	if s.Side == flow.Egress && s.To == Host {
		if h := r.begin(s); h != nil {
			h.settled = true
		}
	} else if s.Side == flow.Ingress && s.From.IsEndpoint() {
		// A later packet may not show how its connection came in, so first look for a record of the mapped kind.
		s.Mapped = true
		s.Mapped = r.cameThroughNode(s) || r.records[key{s.kind(), flow.Passed, s.Side}] != nil
	}
	k := key{s.kind(), flow.Passed, s.Side}
	if !s.mayBeReply() || r.records[k] != nil || r.records[k.with(flow.Unanswered)] != nil {
		r.note(s, flow.Passed, 0, s.Protocol == flow.TCP)
	}
}

func (r *Recorder) drop(s *Sighting) {
	if s.Sign == LateDrop && s.mayBeReply() && !r.usedToPass(s.kind()) {
		return
	}
	s.Mapped = r.cameThroughNode(s)
	if h := r.begin(s); h != nil {
		r.settle(h, flow.Dropped, false)
	} else {
		r.note(s, flow.Dropped, 0, false)
	}
}
