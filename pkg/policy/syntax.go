package policy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Limits on one policy's text. Each is above what etcd, Consul and Nomad store by default.
const (
	MaxSize   = 4 << 20 // bytes
	MaxDepth  = 64      // nested lists and objects
	MaxValues = 1 << 20 // names and values, with YAML aliases expanded
)

const (
	tagNull   = "!!null"
	tagString = "!!str"
	tagNumber = "!!float"
	tagBool   = "!!bool"
)

func decodeText(data []byte) ([]byte, error) {
	if len(data) > MaxSize {
		return nil, &Error{Cause: fmt.Sprintf("it is larger than the limit of %d MiB; split it", MaxSize>>20)}
	}
	if utf8.Valid(data) && !bytes.HasPrefix(data, []byte("\ufeff")) {
		return data, nil
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	if err != nil {
		return nil, &Error{Cause: "it is not text: " + err.Error()}
	}
	return text, nil
}

// documents reads text as JSON, or else as YAML, which does not cover all of JSON.
func documents(text []byte) ([]*yaml.Node, error) {
	start := bytes.TrimSpace(text)
	if !bytes.HasPrefix(start, []byte("[")) && !bytes.HasPrefix(start, []byte("{")) {
		return yamlDocuments(text)
	}
	if json.Valid(text) {
		doc, err := validJSON(string(text))
		return []*yaml.Node{doc}, err
	}
	docs, err := jsonDocuments(text)
	if err != nil && !errors.As(err, new(limitError)) {
		if docs, err := yamlDocuments(text); err == nil {
			return docs, nil
		}
	}
	return docs, err
}

// limitError is a refusal that no other syntax would lift.
type limitError struct{ error }

func (e limitError) Unwrap() error { return e.error }

// budget counts values against the limits.
type budget struct{ values int }

func (b *budget) spend(line, depth int) error {
	b.values++
	switch {
	case depth > MaxDepth:
		return limitError{&Error{Line: line, Cause: fmt.Sprintf("it is nested deeper than the limit of %d levels", MaxDepth)}}
	case b.values > MaxValues:
		return limitError{&Error{Line: line, Cause: fmt.Sprintf("it holds more than the limit of %d values", MaxValues)}}
	}
	return nil
}

func yamlDocuments(text []byte) (docs []*yaml.Node, err error) {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	var b budget
	for {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return docs, nil
		} else if err != nil {
			return nil, &Error{Cause: "it is neither JSON nor YAML rules: " + strings.TrimPrefix(err.Error(), "yaml: ") + likelyCause(text)}
		}
		if err := b.resolveAliases(&doc, 0); err != nil {
			return nil, err
		}
		if root := doc.Content[0]; !isNull(root) {
			docs = append(docs, root)
		}
	}
}

// likelyCause names the first trace of an editor or a web page, for which YAML's own messages are obscure.
func likelyCause(text []byte) string {
	for i, line := range strings.Split(string(text), "\n") {
		var cause string
		content := strings.TrimLeft(line, " ")
		switch {
		case strings.HasPrefix(content, "```"):
			cause = "is a Markdown fence"
		case strings.HasPrefix(content, "//"), strings.HasPrefix(content, "/*"):
			cause = "is a comment that does not start with #"
		case strings.HasPrefix(content, "\t"):
			cause = "is indented with a tab"
		case strings.Contains(content, "\u00a0"):
			cause = "holds a no-break space"
		default:
			continue
		}
		return fmt.Sprintf(" (line %d %s)", i+1, cause)
	}
	return ""
}

// resolveAliases replaces each alias by its target, which is counted each time that it is used.
func (b *budget) resolveAliases(node *yaml.Node, depth int) error {
	if err := b.spend(node.Line, depth); err != nil {
		return err
	}
	// Long texts count by their size, so that aliases cannot multiply them without bound.
	b.values += len(node.Value) / 16
	for i, child := range node.Content {
		if child.Kind == yaml.AliasNode {
			node.Content[i] = child.Alias
		}
		if err := b.resolveAliases(node.Content[i], depth+1); err != nil {
			return err
		}
	}
	return nil
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Tag == tagNull }

// jsonReader builds the tree that YAML gives, with lines and repeated names, from JSON.
type jsonReader struct {
	budget
	decoder *json.Decoder
	text    []byte
	offset  int64
	line    int
}

func jsonDocuments(text []byte) (docs []*yaml.Node, err error) {
	r := jsonReader{decoder: json.NewDecoder(bytes.NewReader(text)), text: text, line: 1}
	r.decoder.UseNumber()
	for end := int64(len(bytes.TrimRight(text, " \t\r\n"))); r.offset < end; {
		doc, err := r.value(1)
		if err != nil {
			return nil, err
		}
		docs = append(docs, doc)
	}
	return docs, nil
}

func (r *jsonReader) token() (json.Token, error) {
	token, err := r.decoder.Token()
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, &Error{Line: 1 + bytes.Count(bytes.TrimRight(r.text, " \t\r\n"), []byte("\n")), Cause: "the text ends before the JSON is complete"}
	}
	offset := r.decoder.InputOffset()
	r.line += bytes.Count(r.text[r.offset:offset], []byte("\n"))
	r.offset = offset
	if err != nil {
		return nil, &Error{Line: r.line, Cause: "invalid JSON: " + err.Error()}
	}
	return token, nil
}

func (r *jsonReader) value(depth int) (*yaml.Node, error) {
	token, err := r.token()
	if err != nil {
		return nil, err
	}
	if err := r.spend(r.line, depth); err != nil {
		return nil, err
	}
	node := &yaml.Node{Kind: yaml.ScalarNode, Line: r.line}
	switch token := token.(type) {
	case string:
		node.Tag, node.Value = tagString, token
	case json.Number:
		node.Tag, node.Value = tagNumber, token.String()
	case bool:
		node.Tag, node.Value = tagBool, fmt.Sprint(token)
	case nil:
		node.Tag, node.Value = tagNull, "null"
	case json.Delim:
		if node.Kind = yaml.SequenceNode; token == '{' {
			node.Kind = yaml.MappingNode
		}
		for r.decoder.More() || (token == '{' && len(node.Content)%2 == 1) {
			child, err := r.value(depth + 1)
			if err != nil {
				return nil, err
			}
			node.Content = append(node.Content, child)
		}
		_, err = r.token()
	}
	return node, err
}
