package policy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"unicode"

	ciliumv2 "github.com/cilium/cilium/pkg/k8s/apis/cilium.io/v2"
	"github.com/cilium/cilium/pkg/option"
	"github.com/cilium/cilium/pkg/policy/api"
	"sigs.k8s.io/yaml"
)

// permitAll turns on the switches that Cilium's validation reads from its
// process-wide configuration. Check applies those of the real agent.
var permitAll = sync.OnceFunc(func() {
	option.Config.EnableL7Proxy = true
	option.Config.EnableICMPRules = true
	option.Config.EnableNodeSelectorLabels = true
	option.Config.EnableExtendedIPProtocols = true
	option.Config.EnableNonDefaultDenyPolicies = true
})

// sanitize runs Cilium's own validation.
func sanitize(rule Rule) error {
	permitAll()
	theirs, common := convertCommon(rule)
	if !common {
		var err error
		if theirs, err = convert(rule); err != nil {
			return err
		}
	}
	return theirs.Sanitize()
}

// Manifest wraps the result of ForDirectory in a cluster-wide manifest: YAML in
// printable ASCII, with a line for each rule. The name must be a DNS subdomain.
func (rs Rules) Manifest(name string) []byte { return AppendManifest(nil, name, rs.AppendLines(nil)) }

// AppendManifest appends the manifest that holds lines, which come from Rules.AppendLines.
func AppendManifest(out []byte, name string, lines []byte) []byte {
	out = fmt.Appendf(out, `{"apiVersion":"cilium.io/v2","kind":%q,"metadata":{"name":%q},"specs":[`, clusterwideKind, name)
	return append(append(out, bytes.TrimSuffix(lines, []byte(","))...), "\n]}\n"...)
}

// AppendLines appends each rule's line of a manifest. A line refers to no
// other, so the agent takes it, or not, whatever lines are around it.
func (rs Rules) AppendLines(out []byte) []byte {
	for i := range rs {
		out = append(out, '\n')
		array := rs[i : i+1].JSON()
		rule := array[1 : len(array)-1]
		if isPrintable(rule) {
			out = append(append(out, rule...), ',')
			continue
		}
		for _, r := range string(rule) {
			if r < unicode.MaxASCII {
				out = append(out, byte(r))
			} else {
				out = fmt.Appendf(out, `\U%08x`, r) // YAML rejects JSON's surrogate pairs.
			}
		}
		out = append(out, ',')
	}
	return out
}

func isPrintable(encoded []byte) bool {
	return !slices.ContainsFunc(encoded, func(c byte) bool { return c >= unicode.MaxASCII })
}

// ReadManifest takes a file of the policy directory through the agent's own
// steps, and returns the rules that it would import. The agent exits on a file
// that fails them.
func ReadManifest(data []byte, agent Agent) (api.Rules, error) {
	asJSON, err := yaml.YAMLToJSON(data)
	if err != nil {
		return nil, fmt.Errorf("converting YAML: %w", err)
	}
	return readJSONManifest(asJSON, agent)
}

// ReadOwnManifest is ReadManifest for the result of AppendManifest. It leaves out
// the conversion from YAML, which is most of the work, where that changes nothing.
func ReadOwnManifest(data []byte, agent Agent) (api.Rules, error) {
	if sameAsYAML(data) {
		return readJSONManifest(data, agent)
	}
	return ReadManifest(data, agent)
}

// CheckManifest returns only the error of ReadOwnManifest.
func CheckManifest(data []byte, agent Agent) error {
	_, err := ReadOwnManifest(data, agent)
	return err
}

// sameAsYAML says whether YAML is sure to read a manifest as JSON does. The two
// differ in their escapes, and YAML limits the length of a key.
func sameAsYAML(manifest []byte) bool {
	const longestKey = 1000
	for line := range bytes.Lines(manifest) {
		if len(line) > longestKey || bytes.IndexByte(line, '\\') >= 0 || !isPrintable(line) {
			return false
		}
	}
	return true
}

func readJSONManifest(asJSON []byte, agent Agent) (api.Rules, error) {
	permitAll()
	var manifest ciliumv2.CiliumNetworkPolicy
	if err := json.Unmarshal(asJSON, &manifest); err != nil {
		// The linked Cilium keeps a placeholder of another type where older agents have requirements.
		mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err)
		if !ok || !strings.HasSuffix(mismatch.Field, "Requires") || agent.Minor >= 19 {
			return nil, fmt.Errorf("decoding the manifest: %w", err)
		}
	}
	return manifest.Parse(slog.New(slog.DiscardHandler), "default")
}
