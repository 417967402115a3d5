package record

import (
	"net/netip"
	"time"

	"github.com/netreap/netreap/pkg/flow"
)

// Sign is what a packet or a socket shows of its connection.
type Sign uint8

// The signs.
const (
	// Opening is a connection's first packet.
	Opening Sign = iota + 1
	// Answer is a reply that accepts it. Only Client, Server and Protocol are set.
	Answer
	// Ongoing is a later packet from the client.
	Ongoing
	// Open is a socket that is connected.
	Open
	// Drop is a first packet that a policy dropped, and LateDrop a later one.
	Drop
	LateDrop
)

// Party is an end with its labels. An outside one has no address, and is shared.
type Party struct {
	flow.End
	Labels []string
}

// The parties that have no labels.
var (
	Host       = &Party{End: flow.End{Class: flow.Host}}
	RemoteNode = &Party{End: flow.End{Class: flow.RemoteNode}}
	Outside    = &Party{End: flow.Crowd}
)

// NewParty is the endpoints with those labels.
func NewParty(labels []string) *Party {
	end, lasting := flow.EndOf(labels)
	return &Party{end, lasting}
}

// Sighting is one sign of a connection at an endpoint of this node.
type Sighting struct {
	Time     time.Time
	Sign     Sign
	Side     flow.Side
	Protocol flow.Protocol
	// Client began the connection. For ICMP, Server's port is the type of the message.
	Client, Server netip.AddrPort
	From, To       *Party
	// Name is what the client looked Server up as, if that is outside and known.
	Name string
	// Aliases are the other names that it looked that address up as. No packet tells which it meant.
	Aliases []string
	// Mapped is as in flow.Kind. The caller sets it for a socket, and the Recorder works it out for a packet.
	Mapped bool
}

func (s *Sighting) kind() flow.Kind {
	k := flow.Kind{From: s.From.End, To: s.To.End, Protocol: s.Protocol, Port: s.Server.Port(), Mapped: s.Mapped}
	if s.From == Outside {
		k.From.Address = s.Client.Addr()
	}
	if s.To == Outside && s.Name != "" {
		k.To.Name = s.Name
	} else if s.To == Outside {
		k.To.Address = s.Server.Addr()
	}
	return k
}

// mayBeReply says whether the sighting may have its ends the wrong way round, as when the agent has forgotten an idle connection.
func (s *Sighting) mayBeReply() bool {
	return s.Protocol == flow.TCP && s.Server.Port() >= flow.FirstEphemeral
}

// FindCallers mends the sightings of open sockets. A workload that calls a mapped port of its own node arrives
// with the node's address, but keeps its port, and is judged by its own identity.
func FindCallers(open []Sighting) {
	callers := map[uint16]*Party{}
	for _, s := range open {
		if s.Side == flow.Egress && s.To == Host {
			callers[s.Client.Port()] = s.From
		}
	}
	for i, s := range open {
		if caller := callers[s.Client.Port()]; caller != nil && s.Side == flow.Ingress && s.From == Host {
			open[i].From, open[i].Mapped = caller, true
		}
	}
}
