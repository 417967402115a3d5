package explain

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/cilium/cilium/pkg/u8proto"
)

// PortRange is a run of ports of one protocol. All of them are 1 to 65535.
type PortRange struct {
	Protocol string `json:"protocol"` // TCP, UDP or SCTP
	First    uint16 `json:"first"`
	Last     uint16 `json:"last"`
}

func (r PortRange) String() string {
	if r.First == r.Last {
		return fmt.Sprintf("%d/%s", r.First, strings.ToLower(r.Protocol))
	}
	return fmt.Sprintf("%d-%d/%s", r.First, r.Last, strings.ToLower(r.Protocol))
}

func protocols() []u8proto.U8proto { return []u8proto.U8proto{u8proto.TCP, u8proto.UDP, u8proto.SCTP} }

// Ports are ranges in order, TCP first.
type Ports []PortRange

func (p Ports) String() string {
	if slices.Equal(p, AllPorts()) {
		return "all ports"
	}
	if rest := AllPorts().Without(p); len(rest) < len(p)-1 {
		return "all ports but " + rest.String()
	}
	words := make([]string, len(p))
	for i, r := range p {
		words[i] = r.String()
	}
	return strings.Join(words, ", ")
}

// AllPorts is every port of every protocol.
func AllPorts() (all Ports) {
	for _, protocol := range protocols() {
		all = append(all, PortRange{protocol.String(), 1, math.MaxUint16})
	}
	return all
}

// TCP is one TCP port, or all of them if port is 0.
func TCP(port uint16) Ports {
	if port == 0 {
		return AllPorts()[:1]
	}
	return Ports{{u8proto.TCP.String(), port, port}}
}

// HasTCP says whether a TCP port is among them.
func (p Ports) HasTCP(port uint16) bool {
	return slices.ContainsFunc(p, func(r PortRange) bool { return r.First <= port && port <= r.Last && r.Protocol == "TCP" })
}

// With returns the ports that are in either.
func (p Ports) With(other Ports) Ports {
	return AllPorts().Without(AllPorts().Without(p).Without(other))
}

// Within returns the ports that are also in other.
func (p Ports) Within(other Ports) (both Ports) {
	for _, a := range p {
		for _, b := range other {
			if r := (PortRange{a.Protocol, max(a.First, b.First), min(a.Last, b.Last)}); a.Protocol == b.Protocol && r.First <= r.Last {
				both = append(both, r)
			}
		}
	}
	return both
}

// Without returns the ports that are not in other.
func (p Ports) Without(other Ports) (rest Ports) {
	for _, a := range p {
		next := int(a.First)
		for _, b := range (Ports{a}).Within(other) {
			if next < int(b.First) {
				rest = append(rest, PortRange{a.Protocol, uint16(next), b.First - 1})
			}
			next = int(b.Last) + 1
		}
		if next <= int(a.Last) {
			rest = append(rest, PortRange{a.Protocol, uint16(next), a.Last})
		}
	}
	return rest
}
