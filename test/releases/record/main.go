// Command record asks the code of each supported Cilium release, and writes the answers to a file.
package main

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"

	"sigs.k8s.io/yaml"

	"github.com/netreap/netreap/test/releases"
)

//go:embed testdata/judge.go
var judge []byte

func supported() []releases.Release {
	return []releases.Release{
		{Minor: 15, Version: "v1.15.19"}, {Minor: 16, Version: "v1.16.19"}, {Minor: 17, Version: "v1.17.18"},
		{Minor: 18, Version: "v1.18.17"}, {Minor: 19, Version: "v1.19.11"}, {Minor: 20, Version: "v1.20.5"},
	}
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: record FILE")
	}
	if err := run(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(path string) error {
	dir, err := os.MkdirTemp("", "netreap-record")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	record := releases.Record{Releases: supported()}
	schemas := make([]json.RawMessage, len(record.Releases))
	names := make([][]string, len(record.Releases))
	for i, release := range record.Releases {
		module, err := goCommand[struct{ Dir string }](dir, nil, "mod", "download", "-json", "github.com/cilium/cilium@"+release.Version)
		if err != nil {
			return err
		}
		if schemas[i], err = ruleSchema(module.Dir); err != nil {
			return err
		}
		if names[i], err = identityNames(module.Dir); err != nil {
			return err
		}
	}
	rules, err := rulesFor(schemas)
	if err != nil {
		return err
	}
	for _, rule := range rules {
		record.Rules = append(record.Rules, releases.Rule{JSON: rule, Verdicts: map[int]releases.Verdict{}})
	}
	for i, release := range record.Releases {
		log.Print("asking Cilium ", release.Version)
		answers, err := ask(filepath.Join(dir, release.Version), release, question{schemas[i], rules, names[i]})
		if err != nil {
			return err
		}
		record.Releases[i].Reserved = answers.Reserved
		for j, verdict := range answers.Verdicts {
			record.Rules[j].Verdicts[release.Minor] = verdict
		}
	}
	all, errReleases := lines(record.Releases)
	judged, errRules := lines(record.Rules)
	if err := errors.Join(errReleases, errRules); err != nil {
		return err
	}
	return os.WriteFile(path, fmt.Appendf(nil, "{\"Releases\":[\n%s\n],\"Rules\":[\n%s\n]}\n", all, judged), 0o644)
}

// lines gives each item a line, so that a diff shows which answer changed.
func lines[T releases.Release | releases.Rule](items []T) (_ []byte, err error) {
	texts := make([][]byte, len(items))
	for i, item := range items {
		if texts[i], err = json.Marshal(item); err != nil {
			return nil, err
		}
	}
	return bytes.Join(texts, []byte(",\n")), nil
}

func goCommand[T any](dir string, input []byte, args ...string) (output T, err error) {
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Stdin, cmd.Stderr = dir, bytes.NewReader(input), os.Stderr
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	text, err := cmd.Output()
	if err != nil {
		return output, fmt.Errorf("%s in %s: %w: %s", cmd, dir, err, text)
	}
	return output, json.Unmarshal(text, &output)
}

// ruleSchema is the OpenAPI schema of one rule, from a release's CRD.
func ruleSchema(source string) (json.RawMessage, error) {
	text, err := os.ReadFile(filepath.Join(source, "pkg/k8s/apis/cilium.io/client/crds/v2/ciliumclusterwidenetworkpolicies.yaml"))
	if err != nil {
		return nil, err
	}
	var crd struct {
		Spec struct {
			Versions []struct {
				Schema struct {
					OpenAPIV3Schema struct{ Properties map[string]json.RawMessage }
				}
			}
		}
	}
	if err := yaml.Unmarshal(text, &crd); err != nil {
		return nil, err
	}
	return crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"], nil
}

// identityNames are the values of a release's IDName constants.
func identityNames(source string) (names []string, err error) {
	text, err := os.ReadFile(filepath.Join(source, "pkg/labels/labels.go"))
	for _, match := range regexp.MustCompile(`IDName\w+ += "(.+)"`).FindAllSubmatch(text, -1) {
		names = append(names, string(match[1]))
	}
	return names, err
}

// setup is a file for the judge that does what a release's agent does before it reads a rule.
func setup(minor int) []byte {
	const file = `package main; import (%s "github.com/cilium/cilium/pkg/fqdn/re"); func init() { re.InitRegexCompileLRU(%s 100) }`
	switch {
	case minor < 18:
		return fmt.Appendf(nil, file, "", "")
	case minor == 18:
		return fmt.Appendf(nil, file, `"log/slog";`, "slog.Default(),")
	}
	return []byte("package main")
}

type question struct {
	Schema json.RawMessage
	Rules  []json.RawMessage
	Names  []string
}

type answers struct {
	Reserved []string
	Verdicts []releases.Verdict
}

// ask builds the judge in a module of its own, which requires that release.
func ask(dir string, release releases.Release, q question) (answers, error) {
	input, err := json.Marshal(q)
	if err := errors.Join(err, os.Mkdir(dir, 0o755),
		os.WriteFile(filepath.Join(dir, "go.mod"), []byte("module judge\n\ngo 1.21\n\nrequire github.com/cilium/cilium "+release.Version+"\n"), 0o644),
		os.WriteFile(filepath.Join(dir, "judge.go"), judge, 0o644),
		os.WriteFile(filepath.Join(dir, "setup.go"), setup(release.Minor), 0o644),
	); err != nil {
		return answers{}, err
	}
	return goCommand[answers](dir, input, "run", "-mod=mod", ".")
}
