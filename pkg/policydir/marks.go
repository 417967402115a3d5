package policydir

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"github.com/netreap/netreap/pkg/policy"
)

// Marks holds a generation for each file, or 0. Nothing acknowledges a file, so
// each ends with a rule that carries its generation, and the agent lists that rule.
type Marks [fileCount]uint64

// Covers says whether every file has reached its generation in want.
func (m Marks) Covers(want Marks) bool {
	for i := range m {
		if m[i] < want[i] {
			return false
		}
	}
	return true
}

// markerRule selects a label that no endpoint has.
func markerRule(index int, generation uint64) policy.Rule {
	value := fmt.Sprintf("%s-%d", baseName(index), generation)
	return policy.Rule{
		EndpointSelector: &policy.Selector{MatchLabels: map[string]string{policy.MarkerKey: value}},
		Ingress:          []policy.Entry{{}},
	}
}

// ScanMarks streams the marks out of the body of the agent's GET /policy,
// whose layout and escaping differ between versions.
func ScanMarks(body io.Reader) (Marks, error) {
	const longest = 64 // bytes from the end of the key to the end of the value
	_, name, _ := strings.Cut(policy.MarkerKey, ":")
	key := []byte(name)
	value := regexp.MustCompile(`^\\?": ?\\?"netreap-(\d\d)-(\d+)\\?"`)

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
	var marks Marks
	for scanner.Scan() {
		match := value.FindSubmatch(scanner.Bytes())
		if match == nil {
			continue
		}
		index := int(match[1][0]-'0')*10 + int(match[1][1]-'0')
		if generation, err := strconv.ParseUint(string(match[2]), 10, 64); err == nil && index < fileCount {
			marks[index] = max(marks[index], generation)
		}
	}
	if err := scanner.Err(); err != nil {
		return Marks{}, fmt.Errorf("reading the agent's rules: %w", err)
	}
	return marks, nil
}
