package explain

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/netreap/netreap/pkg/policy"
)

// WithSetting returns an engine that also has rules which stand for a node's setting. A Decision by those names the setting.
func (e *Engine) WithSetting(name string, rules policy.Rules) (*Engine, error) {
	with := &Engine{entries: slices.Clip(e.entries), origins: slices.Clip(e.origins), settings: e.settings}
	if err := with.add(name, rules); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	with.settings += len(with.origins) - len(e.origins)
	return with, nil
}

// With returns an engine that has more rules of a policy. It must come before WithSetting.
func (e *Engine) With(name string, rules policy.Rules) (*Engine, error) {
	with, err := e.WithSetting(name, rules)
	if err == nil {
		with.settings = 0
	}
	return with, err
}

// Edges lists first, and the ports up to last at which some verdict may differ from that of the port before.
func (e *Engine) Edges(first, last uint16) []uint16 {
	edges := []uint16{first}
	for _, entry := range e.entries {
		for _, rule := range entry.L4 {
			for _, p := range rule.Ports {
				from, to, _ := span(p)
				for _, edge := range []int32{from, to + 1} {
					if edge > int32(first) && edge <= int32(last) {
						edges = append(edges, uint16(edge))
					}
				}
			}
		}
	}
	slices.Sort(edges)
	return slices.Compact(edges)
}

// Close makes some of the peers, by their indexes, drop what no rule allows, as --enable-policy=always does.
func (s *Survey) Close(subjects []int) {
	for _, ingress := range []bool{true, false} {
		s.effects = append(s.effects, effect{subjects: s.setOf(subjects), ingress: ingress, defaultDeny: true})
	}
}

// Admit lets one of the peers reach some others on those ports, unless a rule denies it. It closes nothing.
func (s *Survey) Admit(from int, subjects []int, ports Ports) {
	s.effects = append(s.effects, effect{subjects: s.setOf(subjects), peers: []setID{s.setOf([]int{from})}, ports: s.ports.intern(ports), ingress: true})
}

// setOf returns the set of those members. The indexes must be in rising order.
func (s *Survey) setOf(indexes []int) setID {
	members := make([]int32, len(indexes))
	for i, index := range indexes {
		members[i] = int32(index)
	}
	return s.intern(members)
}

func (s *Survey) intern(members []int32) setID {
	var key []byte
	for _, i := range members {
		key = binary.AppendUvarint(key, uint64(i))
	}
	set, known := s.setsByKey[string(key)]
	if !known {
		set = setID(len(s.sets))
		s.setsByKey[string(key)], s.sets = set, append(s.sets, members)
	}
	return set
}
