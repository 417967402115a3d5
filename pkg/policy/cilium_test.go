package policy

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/cilium/cilium/pkg/policy/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"
)

// jsonPaths lists the fields under a type.
func jsonPaths(t reflect.Type, prefix string) (paths []string) {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || t == reflect.TypeFor[intstr.IntOrString]() {
		return nil
	}
	for field := range t.Fields() {
		name := readTags(field.Tag).name
		section, _, _ := strings.Cut(strings.TrimPrefix(prefix, "."), ".")
		switch {
		case name == "-" || !field.IsExported() || !(&decoder{section: section}).allows(readTags(field.Tag)):
		case field.Anonymous:
			paths = append(paths, jsonPaths(field.Type, prefix)...)
		default:
			paths = append(append(paths, prefix+"."+name), jsonPaths(field.Type, prefix+"."+name)...)
		}
	}
	return paths
}

func TestRuleCoversCiliums(t *testing.T) {
	theirs := jsonPaths(reflect.TypeFor[api.Rule](), "")
	require.Contains(t, theirs, ".egress.toPorts.rules.http.headerMatches.secret.name")
	assert.Subset(t, jsonPaths(reflect.TypeFor[Rule](), ""), theirs)
}

func moduleDir(t *testing.T, version string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", "mod", "download", "-json", "github.com/cilium/cilium@"+version)
	cmd.Dir = t.TempDir()
	out, err := cmd.Output()
	require.NoError(t, err, "%s", out)
	var module struct{ Dir string }
	require.NoError(t, json.Unmarshal(out, &module))
	return module.Dir
}

func TestCiliumsExamples(t *testing.T) {
	isPolicy := regexp.MustCompile(`(?m)^kind: "?Cilium(Clusterwide)?NetworkPolicy|\A\s*\[\s*\{[\s\S]*"(endpoint|node)Selector"`)
	isOther := regexp.MustCompile(`(?m)^kind: "?([^C"]|C[^i]|Cilium[^CN]|CiliumCI)`)
	// Kubernetes refuses these too, by Cilium's schema.
	invalid := map[string]string{
		"policies/auth/auth.yaml":              `"auth" is unknown`,
		"policies/host/lock-down-ingress.yaml": `port "REMOVE_ME`,
	}
	for _, version := range []string{"v1.15.19", "v1.20.5"} {
		examples := os.DirFS(filepath.Join(moduleDir(t, version), "examples"))
		accepted, refused := 0, 0
		require.NoError(t, fs.WalkDir(examples, ".", func(path string, _ fs.DirEntry, err error) error {
			if ext := filepath.Ext(path); err != nil || (ext != ".json" && ext != ".yaml") {
				return err
			}
			data, err := fs.ReadFile(examples, path)
			if err != nil || !isPolicy.Match(data) {
				return err
			}
			var policies [][]byte
			for doc := range bytes.SplitSeq(data, []byte("\n---")) {
				if !isOther.Match(doc) {
					policies = append(policies, doc)
				}
			}
			parsed, err := Parse(bytes.Join(policies, []byte("\n---")))
			if err == nil {
				assertSafe(t, parsed.Rules)
				err = parsed.Rules.Check(Newest())
			}
			switch want, known := invalid[path]; {
			case err == nil:
				accepted++
				return nil
			case known:
				assert.ErrorContains(t, err, want, "%s %s", version, path)
			default:
				assert.Regexp(t, "needs Kubernetes objects|removed feature", err.Error(), "%s %s", version, path)
			}
			refused++
			return nil
		}))
		t.Logf("%s: %d accepted, %d refused", version, accepted, refused)
		assert.Greater(t, accepted, 50)
	}
}

func FuzzYAMLChangesNoPlainManifest(f *testing.F) {
	for _, seed := range []string{"", "a", " #: - [{,}] ", "&a *b !c |>%@`'", "null", "0x10", "<<", "\x7f", "é", `\`, strings.Repeat("k", 900), strings.Repeat("k", 1100)} {
		f.Add(seed, int32(80))
	}
	f.Fuzz(func(t *testing.T, text string, number int32) {
		rule := Rule{EndpointSelector: &Selector{MatchLabels: map[string]string{text: "v"}}, Ingress: []Entry{{ToPorts: []PortRule{{Ports: []Port{{EndPort: number}}}}}}}
		if len(text) < 100 {
			rule.Log.Value = text
		}
		manifest := Rules{rule}.Manifest("name")
		converted, err := yaml.YAMLToJSON(manifest)
		if sameAsYAML(manifest) {
			require.NoError(t, err)
			require.JSONEq(t, string(manifest), string(converted))
		} else if err != nil {
			require.Error(t, CheckManifest(manifest, Newest()))
		}
	})
}
