package policy

import (
	"encoding/json"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// jsonScanner builds the same tree as jsonReader, several times faster, from
// text that is known to be one valid JSON value.
type jsonScanner struct {
	budget
	rest string
	line int
	// free holds unused nodes, which are allocated in batches. open holds the children of the lists and objects being read.
	free []yaml.Node
	open []*yaml.Node
}

func validJSON(text string) (*yaml.Node, error) {
	s := jsonScanner{rest: text, line: 1, open: make([]*yaml.Node, 0, 32)}
	return s.value(1)
}

// peek skips space and separators, and returns the first byte of the next token.
func (s *jsonScanner) peek() byte {
	for ; ; s.rest = s.rest[1:] {
		switch c := s.rest[0]; c {
		case '\n':
			s.line++
		case ' ', '\t', '\r', ',', ':':
		default:
			return c
		}
	}
}

func (s *jsonScanner) take(n int) (token string) {
	token, s.rest = s.rest[:n], s.rest[n:]
	return token
}

func (s *jsonScanner) value(depth int) (node *yaml.Node, err error) {
	first := s.peek()
	if err := s.spend(s.line, depth); err != nil {
		return nil, err
	}
	if len(s.free) == 0 {
		s.free = make([]yaml.Node, 16)
	}
	node, s.free = &s.free[0], s.free[1:]
	node.Kind, node.Line = yaml.ScalarNode, s.line
	switch first {
	case '{':
		node.Kind = yaml.MappingNode
		node.Content, err = s.children(depth)
	case '[':
		node.Kind = yaml.SequenceNode
		node.Content, err = s.children(depth)
	case '"':
		node.Tag = tagString
		node.Value, err = s.text()
	case 't', 'f':
		node.Tag, node.Value = tagBool, s.word()
	case 'n':
		node.Tag, node.Value = tagNull, s.word()
	default:
		node.Tag, node.Value = tagNumber, s.word()
	}
	return node, err
}

// word reads a number, true, false or null, inside a list or an object.
func (s *jsonScanner) word() string { return s.take(strings.IndexAny(s.rest, ",]} \t\r\n")) }

func (s *jsonScanner) text() (string, error) {
	end, escaped := 1, false
	for ; s.rest[end] != '"'; end++ {
		if s.rest[end] == '\\' {
			end, escaped = end+1, true
		}
	}
	quoted := s.take(end + 1)
	if !escaped {
		return quoted[1:end], nil
	}
	var text string
	err := json.Unmarshal([]byte(quoted), &text)
	return text, err
}

func (s *jsonScanner) children(depth int) (children []*yaml.Node, err error) {
	start := len(s.open)
	for s.take(1); s.peek() != '}' && s.peek() != ']'; {
		child, err := s.value(depth + 1)
		if err != nil {
			return nil, err
		}
		s.open = append(s.open, child)
	}
	s.take(1)
	if len(s.open) > start {
		children, s.open = slices.Clone(s.open[start:]), s.open[:start]
	}
	return children, nil
}
