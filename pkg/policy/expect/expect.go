// Package expect reads the files of `netreap policy test`: lists of connections that must be allowed or denied.
package expect

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/netreap/netreap/pkg/policy"
)

// Test is one item of a file. Each of From must get that verdict to each of To, on each of Ports.
type Test struct {
	Line int
	Name string
	// From and To are the two ends. What FromExcept and ToExcept name is left out of them.
	From, FromExcept, To, ToExcept []Word
	Ports                          []Word
	Via                            string
	Allowed                        bool
}

// Word is a name or a port, with its line.
type Word struct {
	Line int
	Text string
}

var fields = []string{"name", "from", "fromExcept", "to", "toExcept", "port", "via", "expect"}

// Parse takes YAML or JSON, in the encodings and within the limits of a policy. Its errors are a *policy.Error.
func Parse(data []byte) (tests []Test, err error) {
	documents, err := policy.Documents(data)
	if err != nil {
		return nil, err
	}
	for _, document := range documents {
		items := document.Content
		if document.Kind != yaml.SequenceNode {
			items = []*yaml.Node{document}
		}
		for _, item := range items {
			test, err := parseTest(item)
			if err != nil {
				return nil, err
			}
			tests = append(tests, test)
		}
	}
	if len(tests) == 0 {
		return nil, &policy.Error{Cause: "it has no test"}
	}
	return tests, nil
}

func fail(node *yaml.Node, format string, args ...any) error {
	return &policy.Error{Line: node.Line, Cause: fmt.Sprintf(format, args...)}
}

func parseTest(item *yaml.Node) (Test, error) {
	if item.Kind != yaml.MappingNode {
		return Test{}, fail(item, "expected a test, with from, to, port and expect")
	}
	given := map[string][]Word{}
	for pair := range slices.Chunk(item.Content, 2) {
		key, value := pair[0], pair[1]
		if !slices.Contains(fields, key.Value) {
			return Test{}, fail(key, "%.80q is unknown; a test has %s", key.Value, strings.Join(fields, ", "))
		} else if given[key.Value] != nil {
			return Test{}, fail(key, "%q appears twice", key.Value)
		}
		words := []*yaml.Node{value}
		if value.Kind == yaml.SequenceNode && !slices.Contains([]string{"name", "via", "expect"}, key.Value) {
			words = value.Content
		}
		for _, word := range words {
			if word.Kind != yaml.ScalarNode || word.Tag == "!!null" || word.Value == "" {
				return Test{}, fail(word, "%q needs text here", key.Value)
			}
			given[key.Value] = append(given[key.Value], Word{word.Line, word.Value})
		}
		if len(words) == 0 {
			return Test{}, fail(key, "%q is empty", key.Value)
		}
	}
	one := func(field string) string { return append(given[field], Word{})[0].Text }
	test := Test{item.Line, one("name"), given["from"], given["fromExcept"], given["to"], given["toExcept"], given["port"], one("via"), one("expect") == "allowed"}
	for _, field := range []string{"from", "to", "expect"} {
		if given[field] == nil {
			return test, fail(item, "the test has no %q", field)
		}
	}
	switch {
	case !test.Allowed && one("expect") != "denied":
		return test, fail(item, "expect is %.80q: use allowed or denied", one("expect"))
	case !slices.Contains([]string{"", "direct", "mapped"}, test.Via):
		return test, fail(item, "via is %.80q: use direct or mapped", test.Via)
	}
	return test, nil
}

// Title returns the test's name, or else a description of its connections.
func (t Test) Title() string {
	join := func(words []Word) string {
		texts := make([]string, len(words))
		for i, w := range words {
			texts[i] = w.Text
		}
		return strings.Join(texts, ", ")
	}
	if t.Name != "" {
		return t.Name
	}
	title := join(t.From) + " to " + join(t.To)
	if len(t.Ports) > 0 {
		title += " on " + join(t.Ports)
	}
	return title
}
