package policy

import (
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// ParseLegacy reads a JSON array of rules as the older Netreap did on agent
// 1.15: names in any case, the last of repeated fields, unknown fields and
// empty lists dropped, a null selector as {}. Fields of newer agents are kept.
// The warnings say what was ignored, and where that is wider than it looks.
func ParseLegacy(data []byte) (Parsed, error) {
	text, err := decodeText(data)
	if err != nil {
		return Parsed{}, err
	}
	docs, err := jsonDocuments(text)
	if err != nil {
		return Parsed{}, err
	}
	if len(docs) != 1 || docs[0].Kind != yaml.SequenceNode {
		return Parsed{}, &Error{Cause: "it is not one JSON array of rules, which is all that the older Netreap read"}
	}
	d := decoder{legacy: true}
	rules, err := d.each(docs[0], d.rule)
	if err != nil {
		return Parsed{}, err
	}
	return Parsed{rules, d.allWarnings()}, nil
}

func (d *decoder) ignore(node *yaml.Node, format string, args ...any) {
	d.ignored++
	d.warn(node, format, args...)
}

// explainIgnored says what is left of an entry that lost a field.
func (d *decoder) explainIgnored(node *yaml.Node, e *Entry) {
	peer, verb := "destination", "open"
	if strings.HasPrefix(d.section, "ingress") {
		peer = "source"
	}
	if strings.HasSuffix(d.section, "Deny") {
		verb = "closed"
	}
	switch {
	case !e.hasPeers() && !e.hasPorts():
		d.warn(node, "the entry matches no traffic, and only turns on default-deny")
	case !e.hasPorts():
		d.warn(node, "wider than it looks: every port is %s to the entry's peers", verb)
	case !e.hasPeers() && len(e.ICMPs) > 0:
		d.warn(node, "wider than it looks: its ICMP types are %s to every %s", verb, peer)
	case !e.hasPeers():
		for _, rule := range e.ToPorts {
			for _, port := range rule.Ports {
				d.warn(node, "wider than it looks: port %s is %s to every %s", port.Port, verb, peer)
			}
		}
	}
}

// asEnforced rewrites what agent 1.15 took, and newer agents refuse or read otherwise.
func (d *decoder) asEnforced(node *yaml.Node, rule Rule) Rule {
	if rule.EndpointSelector != nil && rule.NodeSelector != nil {
		d.ignore(node, "ignored: nodeSelector, since the rule has endpointSelector")
		rule.NodeSelector = nil
	}
	rule = rule.edited(func(_ section, e *Entry) {
		e.ToFQDNs = d.oneLevel(node, e.ToFQDNs)
		for _, ports := range e.ToPorts {
			if ports.Rules != nil {
				ports.Rules.DNS = d.oneLevel(node, ports.Rules.DNS)
			}
			for i := range ports.Ports {
				ports.Ports[i] = d.decimal(node, ports.Ports[i])
			}
		}
	})
	for _, s := range rule.sections() {
		if s.deny {
			*s.entries = d.validDenies(node, rule, s)
		}
	}
	return rule
}

// oneLevel rewrites the pattern "**.", which spans several DNS labels only from 1.19.
func (d *decoder) oneLevel(node *yaml.Node, names []FQDN) []FQDN {
	return mapped(names, func(name FQDN) FQDN {
		if rest := strings.TrimLeft(name.MatchPattern, "*"); strings.HasPrefix(name.MatchPattern, "**") && len(rest) > 1 {
			d.warn(node, "matchPattern %q is read as %q", name.MatchPattern, "*"+rest)
			name.MatchPattern = "*" + rest
		}
		return name
	})
}

// decimal spells a port as Parse would give it.
func (d *decoder) decimal(node *yaml.Node, port Port) Port {
	port.Protocol = strings.ToUpper(port.Protocol)
	if number, err := strconv.ParseUint(port.Port, 0, 16); err == nil && !port.named() {
		if plain := strconv.FormatUint(number, 10); plain != port.Port {
			d.warn(node, "port %q is read as %s", port.Port, plain)
			port.Port = plain
		}
	}
	return port
}

// validDenies splits each invalid deny entry, which 1.15 never validated, into the parts that had an effect.
func (d *decoder) validDenies(node *yaml.Node, rule Rule, s section) (out []Entry) {
	for i, entry := range *s.entries {
		err := rule.validateEntry(s, entry)
		if err == nil {
			out = append(out, entry)
			continue
		}
		d.ignore(node, "only the valid parts of %s[%d] deny anything: %v", s.name, i, err)
		parts := slices.DeleteFunc(entry.split(s), func(part Entry) bool { return rule.validateEntry(s, part) != nil })
		if len(parts) == 0 {
			parts = []Entry{{}}
		}
		out = append(out, parts...)
	}
	return out
}

// split gives entries with one peer each, and either ports or ICMP types.
func (e Entry) split(s section) (parts []Entry) {
	traffic := []Entry{{ToPorts: e.ToPorts, ICMPs: e.ICMPs}}
	if len(e.ToPorts) > 0 && len(e.ICMPs) > 0 {
		traffic = []Entry{{ToPorts: e.ToPorts}, {ICMPs: e.ICMPs}}
	}
	if !e.hasPeers() {
		return traffic
	}
	for _, base := range traffic {
		parts = slices.Concat(parts,
			onePeerEach(e, base, func(e *Entry) *[]Selector { return e.peers(s).endpoints }),
			onePeerEach(e, base, func(e *Entry) *[]Selector { return e.peers(s).nodes }),
			onePeerEach(e, base, func(e *Entry) *[]CIDR { return e.peers(s).cidrs }),
			onePeerEach(e, base, func(e *Entry) *[]CIDRRule { return e.peers(s).cidrSets }),
			onePeerEach(e, base, func(e *Entry) *[]Entity { return e.peers(s).entities }))
	}
	return parts
}

func onePeerEach[T any](whole, base Entry, field func(*Entry) *[]T) (parts []Entry) {
	for _, peer := range *field(&whole) {
		*field(&base) = []T{peer}
		parts = append(parts, base)
	}
	return parts
}
