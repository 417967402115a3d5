package policydir

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/netreap/netreap/pkg/policy"
)

// Loaded is the files that an agent has rules from.
type Loaded struct {
	Generations
	// Others are the sorted names of those that are not netreap's.
	Others []string
}

// ScanMarks is ScanGenerations, less the step file's.
func ScanMarks(body io.Reader) (Marks, error) {
	generations, err := ScanGenerations(body)
	return generations.marks(), err
}

// ScanGenerations is ScanLoaded, less the other files. It also reads a policy file.
func ScanGenerations(body io.Reader) (Generations, error) {
	loaded, err := ScanLoaded(body)
	return loaded.Generations, err
}

var (
	markerName = []byte(policy.MarkerKey[strings.IndexByte(policy.MarkerKey, ':')+1:])
	// markerValue follows markerName.
	markerValue = regexp.MustCompile(`^\\?": ?\\?"netreap-([0-5]\d|6[0-3]|step)-(\d+)\\?"`)
	// fileLabel comes before the name of a rule's file.
	fileLabel = regexp.MustCompile(`\\"key\\": ?\\"filename\\",(\\n| )*\\"value\\": ?\\"$`)
)

// longestMatch is more than the bytes of a marker, or of a label with the longest name of a file.
const longestMatch = 512

// ScanLoaded streams through the body of the agent's GET /policy, whose layout and escaping differ between versions.
func ScanLoaded(body io.Reader) (Loaded, error) {
	var loaded Loaded
	// Each window begins with the end of the last, so that every match lies whole in some window.
	window := make([]byte, 0, 64<<10)
	for {
		n, err := body.Read(window[len(window):cap(window)])
		window = window[:len(window)+n]
		if err != nil && !errors.Is(err, io.EOF) {
			return Loaded{}, fmt.Errorf("reading the agent's rules: %w", err)
		}
		if err == nil && len(window) < cap(window) {
			continue
		}
		loaded.findMarkers(window)
		loaded.findOthers(window)
		if err != nil {
			return loaded, nil
		}
		window = append(window[:0], window[len(window)-longestMatch:]...)
	}
}

func (l *Loaded) findMarkers(text []byte) {
	for {
		var found bool
		if _, text, found = bytes.Cut(text, markerName); !found {
			return
		}
		match := markerValue.FindSubmatch(text[:min(len(text), longestMatch)])
		if match == nil {
			continue
		}
		index, err := strconv.Atoi(string(match[1]))
		if err != nil {
			index = stepIndex
		}
		if generation, err := strconv.ParseUint(string(match[2]), 10, 64); err == nil {
			l.Generations[index] = max(l.Generations[index], generation)
		}
	}
}

func (l *Loaded) findOthers(text []byte) {
	for {
		before, after, found := bytes.Cut(text, []byte(extension+`\"`))
		if !found {
			return
		}
		text = after
		start := bytes.LastIndexByte(before, '"') + 1
		name := string(before[start:]) + extension
		at, known := slices.BinarySearch(l.Others, name)
		if !known && !isOurs(name) && fileLabel.Match(before[max(0, start-longestMatch):start]) {
			l.Others = slices.Insert(l.Others, at, name)
		}
	}
}
