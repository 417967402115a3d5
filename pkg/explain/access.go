package explain

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cilium/cilium/pkg/labels"
	"github.com/cilium/cilium/pkg/policy/types"
)

// ErrTooManyClasses means that the policies tell more kinds of peer apart than the caller has room for.
var ErrTooManyClasses = errors.New("too many peers are treated differently")

// Access is what a Survey found. Peers that no selector tells apart share a class, so
// it grows with the square of the classes, and not of the peers.
type Access struct {
	// Class has the class of each peer, from 0 in the order in which they first appear.
	Class []int32
	// Classes is the access between every two classes.
	Classes Matrix
}

// Access sums up the policies that have been added, unless they make more than mostClasses.
func (s *Survey) Access(ctx context.Context, mostClasses int) (*Access, error) {
	class, firsts := s.classify()
	if len(firsts) > mostClasses {
		return nil, fmt.Errorf("%w: the policies make %d kinds of them, and only %d can be compared", ErrTooManyClasses, len(firsts), mostClasses)
	}
	// From here on, a class's first member stands for all.
	classesIn := make([][]int32, len(s.sets))
	for id, set := range s.sets {
		for _, i := range set {
			if firsts[class[i]] == i {
				classesIn[id] = append(classesIn[id], class[i])
			}
		}
	}
	governing := make([][]*effect, len(firsts))
	for i, e := range s.effects {
		for _, c := range classesIn[e.subjects] {
			governing[c] = append(governing[c], &s.effects[i])
		}
	}

	cells := make([][]portsID, len(firsts))
	for from, first := range firsts {
		if err := errors.Join(ctx.Err(), checkAuthentication(s.members[first], governing[from])); err != nil {
			return nil, err
		}
		cells[from] = make([]portsID, len(firsts))
		s.fillRow(cells[from], s.members[first], governing[from], false, classesIn)
	}
	admitted := make([]portsID, len(firsts))
	for to, first := range firsts {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		s.fillRow(admitted, s.members[first], governing[to], true, classesIn)
		for from, row := range cells {
			row[to] = s.ports.combine(intersection, row[to], admitted[from])
		}
	}
	return &Access{class, Matrix{Ports: renumber(cells, s.ports.all), Cells: cells}}, nil
}

// classify splits the members until each set holds only whole classes. It also returns the first member of each.
func (s *Survey) classify() (class, firsts []int32) {
	class = make([]int32, len(s.members))
	var starting []int32
	for i, m := range s.members {
		if m.deniesByDefault() {
			starting = append(starting, int32(i))
		}
	}
	made := int32(0)
	for _, set := range append(slices.Clip(s.sets), starting) {
		split := map[int32]int32{}
		for _, i := range set {
			if split[class[i]] == 0 {
				made++
				split[class[i]] = made
			}
			class[i] = split[class[i]]
		}
	}
	numbers := map[int32]int32{}
	for i, c := range class {
		if _, seen := numbers[c]; !seen {
			numbers[c], firsts = int32(len(firsts)), append(firsts, int32(i))
		}
		class[i] = numbers[c]
	}
	return class, firsts
}

// deniesByDefault says whether the agent closes m even where no rule selects it.
func (m member) deniesByDefault() bool {
	return m.governed && m.identity.LabelArray.Has(labels.IDNameInit)
}

// fillRow finds the ports that subject has open to each class in one direction: its default and its allows, less its denies.
func (s *Survey) fillRow(row []portsID, subject member, effects []*effect, ingress bool, classesIn [][]int32) {
	start := everyPort
	if subject.deniesByDefault() || slices.ContainsFunc(effects, func(e *effect) bool { return e.ingress == ingress && e.defaultDeny }) {
		start = noPorts
	}
	for c := range row {
		row[c] = start
	}
	for _, how := range []operation{union, difference} {
		for _, e := range effects {
			if e.ingress != ingress || e.deny != (how == difference) {
				continue
			}
			for _, set := range e.peers {
				for _, c := range classesIn[set] {
					row[c] = s.ports.combine(how, row[c], e.ports)
				}
			}
		}
	}
}

// checkAuthentication fails where Cilium would: it computes no map at all from two modes for one peer and port.
func checkAuthentication(subject member, effects []*effect) (err error) {
	var entries types.PolicyEntries
	for _, e := range effects {
		if e.authenticated != nil {
			entries = append(entries, e.authenticated)
		}
	}
	if slices.ContainsFunc(entries, func(e *types.PolicyEntry) bool { return e.Authentication.Mode != entries[0].Authentication.Mode }) {
		_, err = policyMap(entries, subject, subject)
	}
	return err
}

// renumber returns the sets of ports that the cells use, after the empty set, and rewrites the cells as indexes into that list.
func renumber(cells [][]portsID, all []Ports) []Ports {
	used, numbers := []Ports{nil}, make([]portsID, len(all))
	for _, row := range cells {
		for i, id := range row {
			if id != noPorts && numbers[id] == 0 {
				numbers[id], used = portsID(len(used)), append(used, all[id])
			}
			row[i] = numbers[id]
		}
	}
	return used
}
