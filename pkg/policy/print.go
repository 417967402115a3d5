package policy

import (
	"encoding/json"
	"strings"

	"go.yaml.in/yaml/v3"
)

// YAML lays out some rules, or a part of them, for a person to read. Fields keep their order, so a selector comes first.
func YAML[T Rules | Rule | Entry](part T) string {
	data, _ := json.Marshal(part) // These hold only types that always encode.
	var document yaml.Node
	if yaml.Unmarshal(data, &document) != nil {
		// JSON allows some characters that YAML does not.
		return string(data)
	}
	inBlocks(&document)
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	_ = encoder.Encode(&document) // It has just been decoded.
	return text.String()
}

func inBlocks(node *yaml.Node) {
	node.Style = 0
	for _, child := range node.Content {
		inBlocks(child)
	}
}
