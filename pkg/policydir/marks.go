package policydir

import (
	"fmt"
	"slices"

	"github.com/netreap/netreap/pkg/policy"
)

// Generations holds a generation for each file, the step file last, or 0. Nothing acknowledges
// a file, so each ends with a rule that carries its generation, and the agent lists that rule.
type Generations [fileCount + 1]uint64

// Covers says whether every file has reached its generation in want.
func (g Generations) Covers(want Generations) bool { return covers(g[:], want[:]) }

// Written is the files at one moment, and how many times one had been replaced since Open.
type Written struct {
	Generations Generations
	Count       uint64
}

// generationsOf leaves out a file that is damaged or lost, which the agent will never show.
func generationsOf(files ...*file) (g Generations) {
	for _, f := range files {
		if f.damage == nil && !f.lost {
			g[f.index] = f.generation
		}
	}
	return g
}

// Marks is Generations, less the step file's.
type Marks [fileCount]uint64

// Covers says whether every file has reached its generation in want.
func (m Marks) Covers(want Marks) bool { return covers(m[:], want[:]) }

func (g Generations) marks() Marks { return Marks(g[:fileCount]) }

func covers(have, want []uint64) bool {
	return slices.EqualFunc(have, want, func(have, want uint64) bool { return have >= want })
}

// markerRule selects a label that no endpoint has.
func markerRule(index int, generation uint64) policy.Rule {
	value := fmt.Sprintf("%s-%d", baseName(index), generation)
	return policy.Rule{
		EndpointSelector: &policy.Selector{MatchLabels: map[string]string{policy.MarkerKey: value}},
		Ingress:          []policy.Entry{{}},
	}
}
