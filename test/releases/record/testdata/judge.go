// The judge is built against one release of Cilium. It reads that release's policy
// schema, rules and names, and prints the release's answers.
package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"reflect"
	"regexp"
	"sort"
	"strings"

	"github.com/cilium/cilium/pkg/fqdn/matchpattern"
	"github.com/cilium/cilium/pkg/identity"
	"github.com/cilium/cilium/pkg/option"
	"github.com/cilium/cilium/pkg/policy/api"
	"k8s.io/kube-openapi/pkg/validation/spec"
	"k8s.io/kube-openapi/pkg/validation/strfmt"
	"k8s.io/kube-openapi/pkg/validation/validate"
)

// flags maps an agent's flag to its field in option.Config, which older releases may lack.
var flags = map[string]string{
	"enable-l7-proxy":                  "EnableL7Proxy",
	"enable-icmp-rules":                "EnableICMPRules",
	"enable-node-selector-labels":      "EnableNodeSelectorLabels",
	"enable-extended-ip-protocols":     "EnableExtendedIPProtocols",
	"enable-non-default-deny-policies": "EnableNonDefaultDenyPolicies",
}

type verdict struct {
	Refusal string
	Flags   []string
}

func main() {
	var input struct {
		Schema spec.Schema
		Rules  []json.RawMessage
		Names  []string
	}
	if err := json.NewDecoder(os.Stdin).Decode(&input); err != nil {
		log.Fatal(err)
	}
	var output struct {
		Reserved []string
		Verdicts []verdict
	}
	for _, name := range input.Names {
		if identity.GetReservedID(name) != identity.IdentityUnknown {
			output.Reserved = append(output.Reserved, name)
		}
	}
	for _, rule := range input.Rules {
		output.Verdicts = append(output.Verdicts, judge(rule, &input.Schema))
	}
	if err := json.NewEncoder(os.Stdout).Encode(output); err != nil {
		log.Fatal(err)
	}
}

func judge(text []byte, schema *spec.Schema) (v verdict) {
	rule, err := load(text, "")
	if err == nil {
		err = checkSchema(text, schema)
	}
	if err == nil {
		err = checkWildcards(rule, schema)
	}
	if err != nil {
		return verdict{Refusal: err.Error()}
	}
	for flag := range flags {
		// Without a flag, a release may also change a rule and say nothing.
		if without, err := load(text, flag); err != nil || !bytes.Equal(meaning(without), meaning(rule)) {
			v.Flags = append(v.Flags, flag)
		}
	}
	sort.Strings(v.Flags)
	return v
}

// load reads a rule as an agent does that has every flag on but one. An agent drops an
// unknown field in silence, which counts as a refusal here.
func load(text []byte, off string) (*api.Rule, error) {
	for flag, name := range flags {
		if field := reflect.ValueOf(option.Config).Elem().FieldByName(name); field.IsValid() {
			field.SetBool(flag != off)
		}
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	var rule api.Rule
	if err := decoder.Decode(&rule); err != nil {
		return nil, err
	}
	err := rule.Sanitize()
	return &rule, err
}

// meaning is a rule's JSON, less the default for ingress or egress if it has no such entries.
func meaning(rule *api.Rule) []byte {
	text, err := json.Marshal(rule)
	var fields map[string]any
	if err := errors.Join(err, json.Unmarshal(text, &fields)); err != nil {
		log.Fatal(err)
	}
	defaults, _ := fields["enableDefaultDeny"].(map[string]any)
	for direction := range defaults {
		if fields[direction] == nil && fields[direction+"Deny"] == nil {
			delete(defaults, direction)
		}
	}
	text, _ = json.Marshal(fields)
	return text
}

func checkSchema(text []byte, schema *spec.Schema) error {
	var value any
	if err := json.Unmarshal(text, &value); err != nil {
		return err
	}
	var reasons []string
	for _, err := range validate.NewSchemaValidator(schema, nil, "", strfmt.Default).Validate(value).Errors {
		reasons = append(reasons, err.Error())
	}
	if len(reasons) == 0 {
		return nil
	}
	sort.Strings(reasons)
	return errors.New(reasons[0])
}

// checkWildcards finds wildcards that a release takes, but for something else.
func checkWildcards(rule *api.Rule, schema *spec.Schema) error {
	serverName := schema.Properties["egress"].Items.Schema.Properties["toPorts"].Items.Schema.Properties["serverNames"].Items.Schema
	for _, entry := range rule.Egress {
		patterns := append([]api.FQDNSelector{}, entry.ToFQDNs...)
		for _, ports := range entry.ToPorts {
			if strings.Contains(fmt.Sprint(ports.ServerNames), "*") && !strings.Contains(serverName.Pattern, "*") {
				return errors.New("the schema knows no wildcard in serverNames")
			}
			if ports.Rules != nil {
				for _, name := range ports.Rules.DNS {
					patterns = append(patterns, api.FQDNSelector(name))
				}
			}
		}
		for _, name := range patterns {
			domain, deep := strings.CutPrefix(name.MatchPattern, "**.")
			if deep && !regexp.MustCompile(matchpattern.ToAnchoredRegexp(matchpattern.Sanitize(name.MatchPattern))).MatchString("x.y."+domain+".") {
				return errors.New("** matches only one level")
			}
		}
	}
	return nil
}
