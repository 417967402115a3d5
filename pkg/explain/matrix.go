package explain

import (
	"context"
	"math"
	"slices"
	"strings"

	"github.com/cilium/cilium/pkg/policy/types"
)

// Ports are ranges in order, TCP first.
type Ports []PortRange

func (p Ports) String() string {
	if slices.Equal(p, allPorts()) {
		return "all ports"
	}
	if rest := allPorts().Without(p); len(rest) < len(p)-1 {
		return "all ports but " + rest.String()
	}
	words := make([]string, len(p))
	for i, r := range p {
		words[i] = r.String()
	}
	return strings.Join(words, ", ")
}

func allPorts() (all Ports) {
	for _, protocol := range protocols() {
		all = append(all, PortRange{protocol.String(), 1, math.MaxUint16})
	}
	return all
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

// Matrix is the access between every two of some peers.
type Matrix struct {
	// Ports holds each distinct set once. The first is the empty one.
	Ports []Ports
	// Cells[from][to] is an index into Ports.
	Cells [][]int32

	indexes map[string]int32
}

// At is what Engine.Access gives for the peers with these indexes.
func (m *Matrix) At(from, to int) Ports { return m.Ports[m.Cells[from][to]] }

func (m *Matrix) intern(ports Ports) int32 {
	index, known := m.indexes[ports.String()]
	if !known {
		index = int32(len(m.Ports))
		m.indexes[ports.String()], m.Ports = index, append(m.Ports, ports)
	}
	return index
}

// Matrix holds one peer's policy map at a time, so it needs far less memory than Access for each pair.
func (e *Engine) Matrix(ctx context.Context, peers []Peer) (*Matrix, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	members := make([]*member, len(peers))
	for i, peer := range peers {
		var err error
		if members[i], err = e.member(peer); err != nil {
			return nil, err
		}
	}
	m := &Matrix{Ports: []Ports{nil}, indexes: map[string]int32{"": 0}}
	var ingress [][]int32
	for _, subject := range members {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		subject.knows = 0
		if err := e.resolve(subject, subject); err != nil {
			return nil, err
		}
		m.Cells = append(m.Cells, m.row(subject, types.EgressKey(), members))
		ingress = append(ingress, m.row(subject, types.IngressKey(), members))
		subject.policy, subject.keys, subject.knows = nil, nil, 0
	}
	both := map[[2]int32]int32{}
	for from, row := range m.Cells {
		for to := range row {
			ends := [2]int32{row[to], ingress[to][from]}
			if _, known := both[ends]; !known {
				both[ends] = m.intern(m.Ports[ends[0]].Within(m.Ports[ends[1]]))
			}
			row[to] = both[ends]
		}
	}
	return m, nil
}

// row is what subject allows in one direction. The workloads that its map does not name all fare alike.
func (m *Matrix) row(subject *member, direction types.Key, peers []*member) []int32 {
	row, unnamed := make([]int32, len(peers)), int32(-1)
	for i, peer := range peers {
		n := end{subject, direction.WithIdentity(peer.identity.ID)}
		alike := peer.governed && !peer.identity.ID.IsReservedIdentity() && len(subject.keys[n.key]) == 0
		if row[i] = unnamed; !alike || unnamed < 0 {
			row[i] = m.intern(open(n, end{member: &member{}}))
		}
		if alike {
			unnamed = row[i]
		}
	}
	return row
}

// open lists the ports that both ends allow.
func open(egress, ingress end) (ports Ports) {
	var starts []uint16
	for _, protocol := range protocols() {
		// A verdict can change only where some key's ports start or end.
		starts = ingress.edges(egress.edges(append(starts[:0], 1), protocol), protocol)
		slices.Sort(starts)
		joined := false
		for _, first := range slices.Compact(starts) {
			allowed := ingress.allows(protocol, first) && egress.allows(protocol, first)
			if allowed && !joined {
				ports = append(ports, PortRange{protocol.String(), first, math.MaxUint16})
			} else if !allowed && joined {
				ports[len(ports)-1].Last = first - 1
			}
			joined = allowed
		}
	}
	return ports
}
