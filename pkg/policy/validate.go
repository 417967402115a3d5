package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/cilium/cilium/pkg/policy/api"
	"k8s.io/apimachinery/pkg/util/validation"
)

// MarkerKey is the label key that pkg/policydir's marker rules select. No policy may use it.
const MarkerKey = "netreap:policy-file-marker"

// YAML ends a mapping's key after 1024 characters, and the agent exits on a longer one.
const (
	maxSelectorKey = 400
	maxL7Key       = 100
)

// validate applies the rules that hold on every agent.
func (r Rule) validate() error {
	switch {
	case r.EndpointSelector == nil && r.NodeSelector == nil:
		return errors.New("the rule needs endpointSelector or nodeSelector")
	case r.EndpointSelector != nil && r.NodeSelector != nil:
		return errors.New("the rule has both endpointSelector and nodeSelector; keep one")
	}
	var errs []error
	r = r.canonical().edited(func(s section, e *Entry) {
		// Features that the linked Cilium has dropped are replaced by ones with the same constraints.
		requires := e.peers(s).requires
		for _, required := range *requires {
			errs = append(errs, sanitize(Rule{EndpointSelector: &required, Ingress: []Entry{{}}}))
		}
		*requires = nil
		e.ToPorts = mapped(e.ToPorts, func(p PortRule) PortRule {
			p.Ports = mapped(p.Ports, func(port Port) Port {
				if port.named() {
					port.Port = "1"
				}
				return port
			})
			if l7 := p.requests(); len(l7.Kafka)+len(l7.L7) > 0 || l7.L7Proto != "" {
				errs = append(errs, l7.validateDropped())
				p.Rules = &L7Rules{HTTP: []HTTPRule{{}}}
			}
			return p
		})
	})
	if err := errors.Join(errs...); err != nil {
		return err
	}
	r.Labels = nil
	if !r.hasIngress() && !r.hasEgress() {
		r.Ingress = []Entry{{}}
	}
	if err := sanitize(r); err != nil {
		return fmt.Errorf("not a valid policy for Cilium: %w", err)
	}
	return nil
}

// validateEntry validates one entry as if it were the rule's only one.
func (r Rule) validateEntry(in section, e Entry) error {
	for _, s := range r.sections() {
		if *s.entries = nil; s.name == in.name {
			*s.entries = []Entry{e}
		}
	}
	return r.validate()
}

// validateDropped validates Kafka and proxylib rules as agents before 1.20 do.
func (l L7Rules) validateDropped() error {
	switch {
	case len(l.L7) > 0 && l.L7Proto == "":
		return errors.New("l7 needs l7proto")
	case len(l.HTTP)+len(l.DNS) > 0 || (len(l.Kafka) > 0 && l.L7Proto != ""):
		return errors.New("rules holds more than one of http, dns, kafka and l7proto")
	}
	for _, rule := range l.Kafka {
		if err := rule.Sanitize(); err != nil {
			return err
		}
	}
	for _, rule := range l.L7 {
		for key := range rule {
			if key == "" || len(key) > maxL7Key {
				return fmt.Errorf("the l7 key %q must have 1 to %d bytes", key, maxL7Key)
			}
		}
	}
	return nil
}

// validateOwnKeys refuses the keys that Cilium would take and netreap cannot.
func (s Selector) validateOwnKeys() error {
	for _, term := range s.Terms() {
		if len(term.Key) > maxSelectorKey {
			return fmt.Errorf("a label key has more than %d characters", maxSelectorKey)
		}
		if strings.Contains(term.Key, strings.TrimPrefix(MarkerKey, "netreap:")) {
			return fmt.Errorf("the label key %q is reserved for netreap", term.Key)
		}
	}
	return nil
}

// validateSpelling refuses a key such as "tier=web", which agent 1.15 cuts short.
func (s Selector) validateSpelling() error {
	keys := s.labelKeys()
	for _, e := range s.MatchExpressions {
		keys = append(keys, e.Key)
	}
	if i := slices.IndexFunc(keys, func(key string) bool { return strings.Contains(key, "=") }); i >= 0 {
		return fmt.Errorf("the label key %q holds '=': give the key and the value apart", keys[i])
	}
	for _, term := range s.Terms() {
		for _, value := range term.Values {
			if !isPlainName(value) && len(validation.IsValidLabelValue(value)) > 0 {
				return fmt.Errorf("no selector can name the value %q of %q: use at most 63 letters, digits, '-', '_' or '.', with a letter or digit at each end", value, term.Key)
			}
		}
	}
	return nil
}

const (
	rangeFromZero = "a range that starts at 0 is every port to Cilium, whatever its endPort"
	startAtOne    = "start it at 1"
)

func (p Port) rangesFromZero() bool { return p.Port == "0" && p.EndPort > 0 && p.EndPort < 65535 }

func (p Port) validate() error {
	since := protocolSince(p.Protocol)
	number, err := strconv.ParseUint(p.Port, 10, 16)
	switch {
	case since == 0:
		return fmt.Errorf("protocol %q is unknown: use TCP, UDP, SCTP, ANY, VRRP, IGMP, GRE, IPIP, IPV6, ESP or AH", p.Protocol)
	case p.Port == "" && (p.Protocol == "" || p.EndPort != 0):
		return errors.New("port is missing")
	case p.named() && p.EndPort != 0:
		return fmt.Errorf("the port label %q takes no endPort", p.Port)
	case p.Port == "" || p.named():
		return nil
	case err != nil:
		return fmt.Errorf("port %q is not allowed: use a number from 0 to 65535, and endPort for a range; or in ingress the label of a port", p.Port)
	case len(p.Port) > 1 && p.Port[0] == '0':
		return fmt.Errorf("port %q starts with 0, so Cilium would read it as octal: leave the 0 out", p.Port)
	case p.EndPort != 0 && (int64(p.EndPort) < int64(number) || p.EndPort > 65535):
		return fmt.Errorf("endPort %d is not allowed: use a number from %d to 65535", p.EndPort, number)
	}
	return nil
}

func (c CIDR) validate() error {
	if _, err := netip.ParsePrefix(string(c)); err == nil {
		return nil
	}
	if address, err := netip.ParseAddr(string(c)); err == nil && address.Zone() == "" {
		return nil
	}
	return fmt.Errorf("%q is not allowed: use an address, or a range such as 192.0.2.0/24, with a length from 0 to 32 (128 for IPv6)", string(c))
}

func (e Entity) validate() error {
	if _, known := api.EntitySelectorMapping[api.Entity(e)]; known {
		return nil
	}
	var names []string
	for name := range api.EntitySelectorMapping {
		names = append(names, string(name))
	}
	slices.Sort(names)
	return fmt.Errorf("entity %q is unknown: use %s", string(e), strings.Join(names, ", "))
}

func (n FQDN) validate() error {
	if (n.MatchName == "") == (n.MatchPattern == "") {
		return errors.New("give one of matchName and matchPattern")
	}
	return nil
}

func (a Authentication) validate() error {
	if !slices.Contains([]string{"disabled", "required", "test-always-fail"}, a.Mode) {
		return fmt.Errorf("mode %q is unknown: use disabled, required or test-always-fail", a.Mode)
	}
	return nil
}
