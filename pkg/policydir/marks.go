package policydir

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/netreap/netreap/pkg/policy"
)

// Generations holds a generation for each file, the step file last, or 0. Nothing acknowledges
// a file, so each ends with a rule that carries its generation, and the agent lists that rule.
type Generations [fileCount + 1]uint64

// Covers says whether every file has reached its generation in want.
func (g Generations) Covers(want Generations) bool { return covers(g[:], want[:]) }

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

// ScanMarks is ScanGenerations, less the step file's.
func ScanMarks(body io.Reader) (Marks, error) {
	generations, err := ScanGenerations(body)
	return generations.marks(), err
}

// ScanGenerations streams the generations out of the body of the agent's GET
// /policy, whose layout and escaping differ between versions.
func ScanGenerations(body io.Reader) (Generations, error) {
	const longest = 64 // bytes from the end of the key to the end of the value
	_, name, _ := strings.Cut(policy.MarkerKey, ":")
	key := []byte(name)
	value := regexp.MustCompile(`^\\?": ?\\?"netreap-([0-5]\d|6[0-3]|step)-(\d+)\\?"`)

	scanner := bufio.NewScanner(body)
	scanner.Buffer(make([]byte, 64<<10), 64<<10)
	scanner.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		at := bytes.Index(data, key)
		end := at + len(key)
		switch {
		case at < 0:
			return max(0, len(data)-len(key)), nil, nil
		case len(data) < end+longest && !atEOF:
			return at, nil, nil
		}
		return end, data[end:min(len(data), end+longest)], nil
	})
	var marks Generations
	for scanner.Scan() {
		match := value.FindSubmatch(scanner.Bytes())
		if match == nil {
			continue
		}
		index, err := strconv.Atoi(string(match[1]))
		if err != nil {
			index = stepIndex
		}
		if generation, err := strconv.ParseUint(string(match[2]), 10, 64); err == nil {
			marks[index] = max(marks[index], generation)
		}
	}
	if err := scanner.Err(); err != nil {
		return Generations{}, fmt.Errorf("reading the agent's rules: %w", err)
	}
	return marks, nil
}
