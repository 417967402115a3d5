package policy

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func sample(t testing.TB, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	require.NoError(t, err)
	return data
}

func mustParse(t testing.TB, text string) Rules {
	t.Helper()
	parsed, err := Parse([]byte(text))
	require.NoError(t, err)
	return parsed.Rules
}

// rule is a rule for all workloads, in flow YAML.
func rule(fields string) string { return "{endpointSelector: {}, " + fields + "}" }

// assertRules compares rules with their YAML, which must be valid too.
func assertRules(t *testing.T, want string, got Rules) {
	t.Helper()
	assert.Equal(t, string(mustParse(t, want).JSON()), string(got.JSON()))
}

func TestEveryFormatGivesTheSameRules(t *testing.T) {
	files, err := os.ReadDir("testdata/same")
	require.NoError(t, err)
	require.Len(t, files, 7)
	for _, file := range files {
		parsed, err := Parse(sample(t, "same/"+file.Name()))
		require.NoError(t, err, file.Name())
		assert.JSONEq(t, string(sample(t, "same/clean.json")), string(parsed.Rules.JSON()), file.Name())
		assert.Empty(t, parsed.Warnings, file.Name())
	}
}

func TestRefusedFiles(t *testing.T) {
	for name, want := range map[string]string{
		"typo.json":                     `line 17: [0].ingress[0]: "toPort" is unknown; the nearest known field is "toPorts"`,
		"repeated-field.yaml":           `line 12: "ingress" appears twice, first on line 4`,
		"cut-short.json":                "line 12: the text ends",
		"empty.json":                    "it is empty; write []",
		"no-selector.json":              "line 2: [0]: the rule needs endpointSelector or nodeSelector",
		"port-range.json":               `port "70000" is not allowed: use a number from 0 to 65535`,
		"bad-cidr.json":                 `line 39: [1].egress[0].toCIDR[0]: "192.0.2.0/33" is not allowed: use an address`,
		"null-rule.json":                "line 1: [0]: the rule is null",
		"object-as-value.yaml":          "line 7: ingress[0].fromEndpoints[0].matchLabels: a label's value must be text",
		"hcl-named-json.json":           "it is neither JSON nor YAML rules",
		"kubernetes-networkpolicy.yaml": `line 2: kind "NetworkPolicy" is not supported: use CiliumNetworkPolicy or CiliumClusterwideNetworkPolicy`,
	} {
		_, err := Parse(sample(t, "refused/"+name))
		assert.ErrorContains(t, err, want, name)
		assert.ErrorAs(t, err, new(*Error), name)
	}
}

func TestParseRefuses(t *testing.T) {
	port := func(fields string) string { return rule("egress: [{toPorts: [{ports: [{" + fields + "}]}]}]") }
	bomb := "a0: &a0 [x, x, x, x]\n"
	for i := 1; i < 20; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d, *a%[2]d, *a%[2]d]\n", i, i-1)
	}
	for _, c := range [][2]string{
		{"endpointSelector:\ningress: [{}]", "line 1: endpointSelector: the selector is null"},
		{"endpointSelector:\n  matchLabels:\n", "line 2: endpointSelector.matchLabels: it is null"},
		{rule("ingress: [{fromEndpoints: [null]}]"), "the selector is null"},
		{rule("ingress: [{fromEndpoints: []}]"), "the list of peers is empty"},
		{rule("egressDeny: [{toCIDR: null}]"), "the list of peers is empty"},
		{rule("ingress: [null]"), "the item is null"},
		{rule("egress: [{fromEntities: [world]}]"), `"fromEntities" is unknown under egress; the nearest known field is "toEntities"`},
		{rule("egressDeny: [{toPorts: [{rules: {}}]}]"), `"rules" is unknown under egressDeny`},
		{rule("Ingress: []"), `the nearest known field is "ingress"`},
		{rule("ingress: {}"), "expected a list, found an object"},
		{rule("nodeSelector: {}"), "both endpointSelector and nodeSelector"},
		{rule("ingress: [{fromEntities: [everyone]}]"), `entity "everyone" is unknown: use all, cluster`},
		{rule("ingress: [{},\n{fromEntities: [host], fromCIDR: [10.0.0.0/8]}]"), "line 2: ingress[1]: not a valid policy for Cilium: combining"},
		{rule("ingress: [{icmps: [{fields: [{type: Ping}]}]}]"), "expected an ICMP type"},
		{rule("ingress: [{icmps: [{fields: [{family: IPv4}]}]}]"), "needs a type"},
		{rule("ingress: [{fromRequires: [{matchExpressions: [{key: a, operator: Near}]}]}]"), "Near"},
		{rule("ingress: [{toPorts: [{ports: [{port: 9092, protocol: TCP}], rules: {kafka: [{role: eat}]}}]}]"), "invalid Kafka Role"},
		{rule("ingress: [{toPorts: [{ports: [{port: 9092, protocol: UDP}], rules: {l7proto: x}}]}]"), "only apply to TCP"},
		{rule("egress: [{toFQDNs: [{}]}]"), "give one of matchName and matchPattern"},
		{rule(`egress: [{toFQDNs: [{matchName: "\e[2J"}]}]`), `\x1b[2J`},
		{port("port: 80, protocol: "), "protocol: it has no value"},
		{"```yaml\n[]\n```", "(line 1 is a Markdown fence)"},
		{"endpointSelector:\n\tmatchLabels: {}", "(line 2 is indented with a tab)"},
		{rule("ingress: [{fromEntities: [host], toPorts: }]"), "toPorts: it has no value"},
		{port("protocol: TCP, endPort: 90"), "port is missing"},
		{port("port: 0443"), "octal"},
		{port("port: 80-90"), "endPort for a range"},
		{port("port: 90, endPort: 80"), "from 90 to 65535"},
		{port("port: 80, protocol: http"), `protocol "HTTP" is unknown`},
		{"endpointSelector: {matchLabels: {job: a/b}}", `no selector can name the value "a/b"`},
		{"endpointSelector: {matchLabels: {tier=web: ''}}", "holds '='"},
		{"endpointSelector: {matchLabels: {" + MarkerKey + ": netreap-00-9}}", "reserved for netreap"},
		{`[{"endpointSelector": {}, "endpointSelector": {}}]`, "appears twice"},
		{"[{\"endpointSelector\": {}\n\"ingress\": []}]", "line 2: invalid JSON"},
		{"kind: CiliumNetworkPolicy\nmetadata: {namepsace: a}\nspecs: []", `the nearest known field is "namespace"`},
		{"kind: CiliumNetworkPolicy", "needs spec or specs"},
		{"kind: CiliumNetworkPolicy\nspec: {nodeSelector: {}}", "line 2: spec: nodeSelector is not allowed in a namespace"},
		{"# nothing\n---\n", "it is empty"},
		{strings.Repeat(" ", MaxSize+1), "larger than the limit of 4 MiB"},
		{strings.Repeat("[", MaxSize), "deeper than the limit of 64"},
		{"&a [*a]", "deeper than the limit of 64"},
		{bomb, "more than the limit"},
	} {
		_, err := Parse([]byte(c[0]))
		assert.ErrorContains(t, err, c[1], "%.200s", c[0])
	}
}

func TestParseAccepts(t *testing.T) {
	for text, want := range map[string]string{
		"[]": `[]`,
		"endpointSelector: {matchLabels: {a: 1.10, b: true, c: 007, d: no, e: }}": `[{"endpointSelector":{"matchLabels":{"a":"1.10","b":"true","c":"007","d":"no","e":""}}}]`,
		`{"endpointSelector": {"matchLabels": {"a": 1.10}}} {"nodeSelector": {}}`: `[{"endpointSelector":{"matchLabels":{"a":"1.10"}}},{"nodeSelector":{}}]`,
		"{\t\"endpointSelector\": {}, \"description\": \"\\ud83d\\ude00\\/\"}":    `[{"endpointSelector":{},"description":"😀/"}]`,
		"- &a {endpointSelector: {}, description: x}\n- {<<: *a, description: y}": `[{"endpointSelector":{},"description":"x"},{"endpointSelector":{},"description":"y"}]`,
		rule("labels: ['a:b=c']"): `[{"endpointSelector":{},"labels":[{"key":"b","value":"c","source":"a"}]}]`,
		rule("egress: [{icmps: [{fields: [{type: EchoRequest, family: IPv6}]}]}]"):            `[{"endpointSelector":{},"egress":[{"icmps":[{"fields":[{"family":"IPv6","type":128}]}]}]}]`,
		"{kind: List, items: [{kind: CiliumNetworkPolicy, spec: {endpointSelector: {}}}]}":    `[{"endpointSelector":{"matchLabels":{"netreap:nomad.namespace":"default"}}}]`,
		"{kind: CiliumNetworkPolicy, metadata: {namespace: a}, spec: {endpointSelector: {}}}": `[{"endpointSelector":{"matchLabels":{"netreap:nomad.namespace":"a"}}}]`,
	} {
		assert.Equal(t, want, string(mustParse(t, text).JSON()), text)
	}
}

func TestParseWarns(t *testing.T) {
	for text, want := range map[string]string{
		"kind: CiliumNetworkPolicy\nspecs: []":                                      `only the Nomad namespace "default"`,
		rule("ingress: []"):                                                         "does nothing",
		rule("ingressDeny: [{toPorts: [{ports: }]}]"):                               "matches no traffic",
		rule("egress: [{icmps: [{fields: []}]}]"):                                   "matches no traffic",
		rule("egress: [{}], ingressDeny: "):                                         "it has no value, so it does nothing",
		rule("ingress: [{fromEntities: [cluster]}]"):                                "no Nomad workload",
		rule("ingress: [{fromEntities: [host], toPorts: []}]"):                      "restricts nothing",
		rule("ingress: [{fromEndpoints: [{matchLabels: {k8s:a: b}}]}]"):             "Kubernetes label",
		rule("ingressDeny: [{fromEndpoints: [{matchLabels: {nomad:ingress: b}}]}]"): "Cilium reserves that key",
		rule("ingress: [{fromEndpoints: [{matchLabels: {init: b}}]}]"):              "Cilium reserves that key",
		rule("ingress: [{}], enableDefaultDeny: {egress: true}"):                    "direction with no entries",
		"[" + strings.Repeat("{endpointSelector: {}},", maxWarnings+3) + "]":        "and 3 more warnings",
	} {
		parsed, err := Parse([]byte(text))
		require.NoError(t, err, text)
		assert.Contains(t, strings.Join(parsed.Warnings, "\n"), want)
	}
}

func TestLegacySample(t *testing.T) {
	data := sample(t, "migrate/ignored-fields.json")
	_, err := Parse(data)
	require.Error(t, err)
	parsed, err := ParseLegacy(data)
	require.NoError(t, err)
	assert.JSONEq(t, string(sample(t, "migrate/enforced.json")), string(parsed.Rules.JSON()))
	assert.Contains(t, parsed.Warnings, "line 14: [0].ingress[0]: wider than it looks: port 5432 is open to every source")
}

func TestLegacyReadsAsEncodingJSON(t *testing.T) {
	for _, fields := range []string{
		`"INGRESS": [{"fromentities": ["host"], "other": [1, {}]}]`,
		`"ingress": [{"fromEntities": ["host"]}, {}], "ingress": [{"toPorts": [{"ports": [{"port": "80"}]}]}]`,
		`"ingress": [{"fromEndpoints": [], "toPorts": null}, null], "egress": [{}], "egress": null`,
		`"description": "a", "description": "b", "description": null`,
		`"egress": [{"toEndpoints": [{"matchLabels": {"a": "1", "a": "2", "b": null}, "matchLabels": {"c": "3"}}]}]`,
		`"egress": [{"toPorts": [{"ports": [{"port": "80", "endPort": 90}]}]}], "enableDefaultDeny": {"egress": false}`,
	} {
		text := []byte(`[{"endpointSelector": {}, ` + fields + `}]`)
		var want Rules
		require.NoError(t, json.Unmarshal(text, &want))
		got, err := ParseLegacy(text)
		require.NoError(t, err, fields)
		assert.Equal(t, string(want.JSON()), string(got.Rules.JSON()))
	}
}

func TestLegacyRewrites(t *testing.T) {
	for _, c := range []struct{ fields, want, warning string }{
		{`"nodeSelector": {}, "egress": [{}]`, "egress: [{}]", "ignored: nodeSelector"},
		{`"ingress": [{"fromEndpoints": [null]}]`, "ingress: [{fromEndpoints: [{}]}]", "selects everything"},
		{`"ingress": [{"fromEndpoints": [{"job": "a"}]}]`, "ingress: [{fromEndpoints: [{}]}]", "wider than it looks: the selector selects everything"},
		{`"egress": [{"toEntities": ["host"], "toPort": []}]`, "egress: [{toEntities: [host]}]", "every port is open"},
		{`"egress": [{"toPorts": [{"ports": [{"port": "010"}]}]}]`, "egress: [{toPorts: [{ports: [{port: 8}]}]}]", "read as 8"},
		{`"egress": [{"toFQDNs": [{"matchPattern": "**.a.b"}]}]`, "egress: [{toFQDNs: [{matchPattern: '*.a.b'}]}]", `read as "*.a.b"`},
		{
			`"egressDeny": [{"toEntities": ["host", "bogus"], "toCIDR": ["10.0.0.0/8"]}, {"toCIDR": ["x"]}]`,
			"egressDeny: [{toCIDR: [10.0.0.0/8]}, {toEntities: [host]}, {}]", "only the valid parts of egressDeny[1]",
		},
	} {
		got, err := ParseLegacy([]byte(`[{"endpointSelector": null, ` + c.fields + `}]`))
		require.NoError(t, err, c.fields)
		assertRules(t, rule(c.want), got.Rules)
		assert.Contains(t, strings.Join(got.Warnings, "\n"), c.warning)
	}
}

func TestLegacyRefusesWhatWasNeverEnforced(t *testing.T) {
	for text, want := range map[string]string{
		`{"endpointSelector": {}}`: "not one JSON array",
		`- endpointSelector: {}`:   "invalid JSON",
		`[null]`:                   "the rule is null",
		`[{"selector": {}}]`:       "needs endpointSelector",
		`[{"endpointSelector": {}, "egress": [{"toPorts": [{"ports": [{"port": 80}]}]}]}]`: "expected text, found 80",
		`[{"endpointSelector": {}, "egress": [{"toCIDR": ["x"]}]}]`:                        "unable to parse CIDR",
	} {
		_, err := ParseLegacy([]byte(text))
		assert.ErrorContains(t, err, want, text)
	}
}

func BenchmarkParse(b *testing.B) {
	data := sample(b, "same/clean.json")
	for b.Loop() {
		_, err := Parse(data)
		require.NoError(b, err)
	}
}
