package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"
)

// schema is the part of an OpenAPI schema that names fields and values.
type schema struct {
	Properties map[string]schema
	Items      *schema
	Enum       []string
}

// collect adds the names of all fields under s to vocabulary, each with the values that it lists.
func (s schema) collect(name string, vocabulary map[string][]string) {
	values := slices.Concat(vocabulary[name], s.Enum)
	slices.Sort(values)
	vocabulary[name] = slices.Compact(values)
	if s.Items != nil {
		s.Items.collect(name, vocabulary)
	}
	for name, field := range s.Properties {
		field.collect(name, vocabulary)
	}
}

// rulesFor returns rules with every entity and protocol of any of the schemas.
// It fails unless each field that only some of them have is in some rule.
func rulesFor(schemas []json.RawMessage) (rules []json.RawMessage, err error) {
	vocabulary, schemasWith := map[string][]string{}, map[string]int{}
	for _, text := range schemas {
		var s schema
		if err := json.Unmarshal(text, &s); err != nil {
			return nil, err
		}
		own := map[string][]string{}
		s.collect("", own)
		s.collect("", vocabulary)
		for name := range own {
			schemasWith[name]++
		}
	}
	for _, fields := range samples(vocabulary["toEntities"], vocabulary["protocol"]) {
		if !strings.HasPrefix(fields, "nodeSelector") && !strings.HasPrefix(fields, "endpointSelector") {
			fields = "endpointSelector: {}, " + fields
		}
		rule, err := yaml.YAMLToJSON([]byte("{" + fields + "}"))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", fields, err)
		}
		rules = append(rules, rule)
	}
	for _, name := range slices.Sorted(maps.Keys(vocabulary)) {
		uses := func(rule json.RawMessage) bool { return bytes.Contains(rule, []byte(`"`+name+`":`)) }
		if schemasWith[name] < len(schemas) && !slices.ContainsFunc(rules, uses) {
			return nil, fmt.Errorf("only some releases have the field %s: add a rule with it to samples", name)
		}
	}
	return rules, nil
}

// samples are the fields of rules, in YAML.
func samples(entities, protocols []string) []string {
	const selector, tcp = "{matchLabels: {'nomad:tier': db}}", "{port: '80', protocol: TCP}"
	longKey := "{matchLabels: {'nomad:" + strings.Repeat("k", 63) + "': a}}"
	all := []string{
		"egress: [{}], enableDefaultDeny: {egress: false}",
		"ingress: [{}], enableDefaultDeny: {ingress: false}",
		"egress: [{}], log: {value: a}",
		"endpointSelector: " + longKey + ", egress: [{}]",
		"egress: [{toEndpoints: [" + longKey + "]}]",
		"egress: [{toFQDNs: [{matchName: a.b}]}]",
		"egress: [{toFQDNs: [{matchPattern: '*.a.b'}]}]",
		"egress: [{toFQDNs: [{matchPattern: '**.a.b'}]}]",
		"egress: [{toServices: [{k8sService: {serviceName: a}}]}]",
		"egress: [{toPorts: [{ports: [" + tcp + "], listener: {envoyConfig: {name: a}, name: a, priority: 1}}]}]",
		"nodeSelector: {}, egress: [{toPorts: [{ports: [" + tcp + "]}]}]",
		"nodeSelector: {}, egress: [{toFQDNs: [{matchName: a.b}]}]",
	}
	for _, section := range []string{"ingress: [{from", "ingressDeny: [{from", "egress: [{to", "egressDeny: [{to"} {
		for _, peers := range []string{
			"Endpoints: [" + selector + "]", "Requires: [" + selector + "]", "Nodes: [" + selector + "]",
			"CIDR: [192.0.2.0/24]", "CIDRSet: [{cidr: 192.0.2.0/24, except: [192.0.2.0/28]}]",
			"CIDRSet: [{cidrGroupRef: a}]", "CIDRSet: [{cidrGroupSelector: {matchLabels: {a: b}}}]", "Groups: [{aws: {region: a}}]",
			"Entities: [all], icmps: [{fields: [{type: 8}]}]",
			"Entities: [all], toPorts: [{ports: [{port: '80', endPort: 90, protocol: TCP}]}]",
			"Entities: [all], toPorts: [{ports: [{port: http}]}]",
		} {
			all = append(all, section+peers+"}]")
		}
	}
	for _, entity := range entities {
		all = append(all, "egress: [{toEntities: ["+entity+"]}]")
	}
	for _, protocol := range protocols {
		for _, port := range []string{"", "port: '0', ", "port: '80', "} {
			all = append(all, "egress: [{toPorts: [{ports: [{"+port+"protocol: "+protocol+"}]}]}]")
		}
	}
	for _, proxy := range []string{
		"rules: {http: [{path: /}]}", "rules: {dns: [{matchPattern: '*'}]}", "rules: {dns: [{matchPattern: '**.a.b'}]}",
		"rules: {kafka: [{role: produce, topic: a, clientID: a}, {apiKey: fetch, apiVersion: '1'}]}", "rules: {l7proto: r2d2, l7: [{cmd: READ}]}",
		"serverNames: [a.b]", "serverNames: ['*.a.b']", "serverNames: ['**.a.b']", "serverNames: ['a*.b']",
		"serverNames: [a.b], rules: {http: [{path: /}]}", "terminatingTLS: {secret: {name: a}}",
	} {
		for _, port := range []string{tcp, "{port: '80', endPort: 90, protocol: TCP}", "{port: '0', protocol: TCP}", "{port: '80', protocol: UDP}"} {
			all = append(all, "egress: [{toPorts: [{ports: ["+port+"], "+proxy+"}]}]")
		}
		for _, start := range []string{"ingress", "nodeSelector: {}, ingress", "nodeSelector: {}, egress"} {
			all = append(all, start+": [{toPorts: [{ports: ["+tcp+"], "+proxy+"}]}]")
		}
	}
	return all
}
