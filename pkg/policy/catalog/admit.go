package catalog

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/store/consul"
	"github.com/netreap/netreap/pkg/store/variables"
)

// Findings collects the warnings and refusals of single policies during planning, so that one run shows them all.
type Findings interface {
	Warn(subject string, warnings ...string)
	// Refuse takes the reason why a policy cannot be used.
	Refuse(subject string, reason error)
}

// Unusable is the error of a run that stops because it has refused count policies.
func Unusable(count int) error {
	return fmt.Errorf("nothing was written: %d of the policies cannot be used", count)
}

// Admit says why the store cannot hold that value under that name, or nodes would refuse it there.
func (p *Policies) Admit(name string, value []byte, rules policy.Rules) error {
	key := p.Prefix + name
	if !utf8.ValidString(name) || name == "" || strings.HasSuffix(name, "/") {
		return fmt.Errorf("%q is not a name: it must be UTF-8, and neither be empty nor end in a slash", name)
	}
	limit := p.Store.Limits().Bytes - 2*len(key)
	switch p.Store.Kind() {
	case consul.Kind:
		limit = consul.MaxValue
	case variables.Kind:
		limit = p.Store.Limits().Bytes - len(keys.VariableItem)
		if err := variables.CheckPath(key); err != nil {
			return err
		}
	}
	if len(value) > limit {
		return fmt.Errorf("it has %d bytes, and %s holds %d: split it", len(value), p.Store.Kind(), limit)
	}
	_, err := p.Scope(rules)
	return err
}

// Scope returns rules as nodes take them from this store.
func (p *Policies) Scope(rules policy.Rules) (policy.Rules, error) {
	if !p.Scoped {
		return rules, nil
	}
	return rules.Scope(p.Namespace)
}

// parse reads a stored value as a node with no last good version does. legacy
// is the fault in a value that passes only as the older Netreap read it.
func (p *Policies) parse(value []byte) (parsed policy.Parsed, legacy, err error) {
	if parsed, err = policy.Parse(value); err == nil || p.IsVariables() {
		return parsed, nil, err
	}
	if parsed, lenient := policy.ParseLegacy(value); lenient == nil {
		return parsed, err, nil
	}
	return policy.Parsed{}, nil, err
}

// admitStored checks a value that is to be stored again as it is, and warns if it is a legacy one.
func (p *Policies) admitStored(name string, value []byte, findings Findings) error {
	parsed, fault, err := p.parse(value)
	if err != nil {
		return err
	}
	if fault != nil {
		findings.Warn(name, fault.Error()+"; a node that has a valid version keeps that one until `netreap policy migrate`")
	}
	return p.Admit(name, value, parsed.Rules)
}

// Validity says whether nodes take a stored policy as it is.
type Validity string

const (
	valid   Validity = "valid"
	legacy  Validity = "needs migrate"
	invalid Validity = "invalid"
)

// Listing describes one stored policy.
type Listing struct {
	Name     string   `json:"name"`
	Revision uint64   `json:"revision"`
	Rules    int      `json:"rules"`
	State    Validity `json:"state"`
	Fault    string   `json:"fault,omitempty"`
	// Warning is about a valid rule that does not do what it says.
	Warning string `json:"warning,omitempty"`
	Value   string `json:"value,omitempty"`
}

// Describe parses a stored policy, and says whether it is valid.
func (p *Policies) Describe(name string, entry store.Entry) Listing {
	parsed, fault, err := p.parse(entry.Value)
	if err == nil {
		_, err = p.Scope(parsed.Rules)
	}
	l := Listing{Name: name, Revision: entry.Revision, Rules: len(parsed.Rules), State: valid}
	if err != nil {
		l.State, l.Fault = invalid, err.Error()
	} else if fault != nil {
		l.State, l.Fault = legacy, fault.Error()
	} else if void, found := parsed.Rules.VoidAnywhere(); found {
		l.Warning = void.Cause
	}
	return l
}
