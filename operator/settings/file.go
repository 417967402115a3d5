package settings

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var jsonString = regexp.MustCompile(`"(\\.|[^"\\])*"`)

type fileValue struct {
	line int
	text string
	list []string
}

// readFile reads the settings in a config file, by flag name. The file's extension decides its format.
func readFile(path string, operator *pflag.FlagSet) (map[string]fileValue, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("--%s: %w", FileFlag, err)
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	switch strings.ToLower(filepath.Ext(path)) {
	case ".yaml", ".yml":
	case ".json":
		if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(data, new(json.RawMessage))); ok {
			line := 1 + bytes.Count(data[:max(0, syntax.Offset-1)], []byte("\n"))
			return nil, fmt.Errorf("%s:%d: the name says JSON, but: %w", path, line, syntax)
		}
		// The YAML parser reads JSON too, and gives line numbers. It refuses JSON's surrogate pairs, so each string is quoted anew.
		data = jsonString.ReplaceAllFunc(data, func(quoted []byte) []byte {
			var text string
			_ = json.Unmarshal(quoted, &text)
			return strconv.AppendQuote(nil, text)
		})
	default:
		return nil, fmt.Errorf("%s: a config file's name ends in .yaml, .yml or .json", path)
	}

	values := map[string]fileValue{}
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return values, nil
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		if line, err := readSettings(document.Content[0], operator, values); err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, line, err)
		}
	}
}

func readSettings(mapping *yaml.Node, operator *pflag.FlagSet, values map[string]fileValue) (line int, err error) {
	if mapping.Kind != yaml.MappingNode && mapping.Tag != "!!null" {
		return mapping.Line, errors.New(`expected settings by flag name, such as "role: node"`)
	}
	for i := 0; i < len(mapping.Content); i += 2 {
		key, node := mapping.Content[i], mapping.Content[i+1]
		if !isSetting(operator, key.Value) {
			return key.Line, fmt.Errorf("the setting %q is unknown; the nearest is %q", key.Value, nearest(operator, key.Value))
		}
		if first, repeated := values[key.Value]; repeated {
			return key.Line, fmt.Errorf("%s appears twice, first on line %d", key.Value, first.line)
		}
		value := fileValue{line: key.Line}
		switch node.Kind {
		case yaml.SequenceNode:
			value.list = []string{}
			err = node.Decode(&value.list)
		case yaml.MappingNode:
			var options map[string]string
			if err = node.Decode(&options); err == nil && strings.HasSuffix(key.Value, "-opts") {
				encoded, _ := json.Marshal(options)
				value.text = string(encoded)
			} else {
				err = errors.New("only the options of a store are a mapping, of text")
			}
		default:
			err = node.Decode(&value.text)
		}
		if err != nil {
			return key.Line, fmt.Errorf("%s: %w", key.Value, err)
		}
		values[key.Value] = value
	}
	return 0, nil
}

func nearest(operator *pflag.FlagSet, name string) (best string) {
	operator.VisitAll(func(flag *pflag.Flag) {
		if best == "" || levenshtein.ComputeDistance(name, flag.Name) < levenshtein.ComputeDistance(name, best) {
			best = flag.Name
		}
	})
	return best
}
