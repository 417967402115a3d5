package policy

import (
	"bytes"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// portLabel matches the labels that Nomad allows for a port, except those that are all digits.
var portLabel = regexp.MustCompile(`^[-\w]*[A-Za-z_][-\w]*$`)

// named says whether the port is a label. It tests for digits first, since most
// ports are numbers and the regular expression is slow.
func (p Port) named() bool {
	return strings.Trim(p.Port, "0123456789") != "" && portLabel.MatchString(p.Port) && !strings.HasPrefix(p.Port, "0x")
}

func (e *Entry) hasPortLabels() bool {
	return slices.ContainsFunc(e.ToPorts, func(rule PortRule) bool { return slices.ContainsFunc(rule.Ports, Port.named) })
}

// HasPortLabels says whether some ingress entry names a port by its label in a job.
func (r *Rule) HasPortLabels() bool {
	labelled := func(e Entry) bool { return e.hasPortLabels() }
	return r.EndpointSelector != nil && (slices.ContainsFunc(r.Ingress, labelled) || slices.ContainsFunc(r.IngressDeny, labelled))
}

// PortLabels lists the port labels in the rule's ingress entries.
func (r *Rule) PortLabels() (labels []string) {
	for _, e := range slices.Concat(r.Ingress, r.IngressDeny) {
		for _, rule := range e.ToPorts {
			for _, p := range rule.Ports {
				if p.named() && !slices.Contains(labels, p.Port) {
					labels = append(labels, p.Port)
				}
			}
		}
	}
	return labels
}

// MayHavePortLabels is a quick test that avoids decoding most policies. If it
// returns false, the result of Rules.JSON has no port label.
func MayHavePortLabels(stored []byte) bool {
	for found := true; found; {
		var port []byte
		_, stored, found = bytes.Cut(stored, []byte(`"port":"`))
		if port, _, _ = bytes.Cut(stored, []byte(`"`)); found && len(bytes.Trim(port, "0123456789")) > 0 {
			return true
		}
	}
	return false
}

// withPorts replaces each port of the entry by those that change gives. With none left, the entry matches nothing.
func (e Entry) withPorts(change func(Port) []Port) Entry {
	const mostInAList = 40
	var rules []PortRule
	for _, rule := range e.ToPorts {
		var ports []Port
		for _, p := range rule.Ports {
			ports = append(ports, change(p)...)
		}
		for rule.Ports = range slices.Chunk(ports, mostInAList) {
			rules = append(rules, rule)
		}
	}
	if len(rules) == 0 {
		return Entry{FromRequires: e.FromRequires}
	}
	e.ToPorts = rules
	return e
}

// withoutPortLabels drops the ports that are named by a label, whose numbers differ between
// workloads. The result still turns on default-deny wherever the rule does.
func (r Rule) withoutPortLabels() Rule {
	if !r.HasPortLabels() {
		return r
	}
	return r.edited(func(s section, e *Entry) {
		if s.ingress && e.hasPortLabels() {
			*e = e.withPorts(func(p Port) []Port { return slices.DeleteFunc([]Port{p}, Port.named) })
		}
	})
}

// ForPorts returns the part that withoutPortLabels drops, for one subject, with each label replaced by the ports
// that numbers gives. Each entry keeps its index. some is false if no label has a port.
func (r Rule) ForPorts(subject Selector, numbers func(label string) []uint16) (resolved Rule, some bool) {
	r.EndpointSelector, r.Egress, r.EgressDeny = new(subject.and(r.EndpointSelector.Terms()...)), nil, nil
	resolved = r.edited(func(_ section, e *Entry) {
		e.FromRequires = nil
		*e = e.withPorts(func(p Port) (ports []Port) {
			if p.named() {
				for _, number := range numbers(p.Port) {
					ports, some = append(ports, Port{Port: strconv.Itoa(int(number)), Protocol: p.Protocol}), true
				}
			}
			return ports
		})
	})
	return resolved, some
}
