package ledger

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"unicode/utf8"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

// Source is a place in a store that holds policies.
type Source struct {
	// Name is one of report's source names.
	Name string
	// Prefix is the folder or key to watch.
	Prefix string
	// Identify gives the ID of the policy at a key, or false if the key holds none.
	Identify func(store.Entry) (string, bool)
	// Read parses an entry strictly.
	Read func(store.Entry) (policy.Parsed, error)
	// Legacy says that the older Netreap read this source too.
	Legacy bool
	// Seal, if set, is a key without which the source is not yet complete.
	Seal string
	// InKVStore says that the source is in the agents' kvstore, wherever the policy store is.
	InKVStore bool
}

// A policy's ID picks its file and labels its rules, so its form is a stored
// format. Under the prefix it is the bare name, as the older Netreap had it.
const (
	idKey      = policy.SingleKeyPrefix
	idVariable = "nomad:"
	idEscaped  = "store:"
)

// ID is a policy's ID, taken apart. It has a Key, or a Name, which with a Namespace is that of a variable.
type ID struct{ Key, Namespace, Name string }

// ParseID takes an ID apart. Text in none of the special forms is a name under the prefix.
func ParseID(id string) ID {
	if key, found := strings.CutPrefix(id, idKey); found && key != "" {
		return ID{Key: key}
	}
	if rest, found := strings.CutPrefix(id, idVariable); found {
		if namespace, name, _ := strings.Cut(rest, "/"); namespace != "" && name != "" {
			return ID{Namespace: namespace, Name: name}
		}
	}
	if rest, found := strings.CutPrefix(id, idEscaped); found && rest != "" {
		if name, err := url.PathUnescape(rest); err == nil {
			return ID{Name: name}
		}
	}
	return ID{Name: id}
}

// VariableID returns the ID of the policy in a namespace's variable.
func VariableID(namespace, name string) string { return idVariable + namespace + "/" + name }

func readValue(entry store.Entry) (policy.Parsed, error) { return policy.Parse(entry.Value) }

// PrefixSource holds a policy at each key under prefix.
func PrefixSource(prefix string) Source {
	return Source{
		Name: report.SourcePrefix, Prefix: keys.Folder(prefix), Read: readValue, Legacy: true,
		Identify: func(entry store.Entry) (string, bool) {
			name, ok := keys.PolicyName(prefix, entry.Key, entry.Value)
			// JSON would turn every byte that is not UTF-8 into the same character.
			if !utf8.ValidString(name) || strings.HasPrefix(name, idKey) || strings.HasPrefix(name, idVariable) || strings.HasPrefix(name, idEscaped) {
				return idEscaped + url.PathEscape(name), ok
			}
			return name, ok
		},
	}
}

// KeySource holds one policy, at key.
func KeySource(key string) Source {
	return Source{
		Name: report.SourceKey, Prefix: key, Read: readValue, Legacy: true,
		Identify: func(entry store.Entry) (string, bool) { return idKey + key, entry.Key == key },
	}
}

// VariablesSource is the leader's mirror of Nomad Variables. Outside
// adminNamespace, a variable governs only its own namespace.
func VariablesSource(cluster keys.Cluster, adminNamespace string) Source {
	return Source{
		Name: report.SourceVariables, Prefix: cluster.Mirror(), Seal: cluster.MirrorComplete(), InKVStore: true,
		Identify: func(entry store.Entry) (string, bool) {
			name := strings.TrimPrefix(entry.Key, cluster.Mirror())
			return idVariable + name, strings.Contains(name, "/")
		},
		Read: func(entry store.Entry) (policy.Parsed, error) {
			var variable report.Variable
			if err := json.Unmarshal(entry.Value, &variable); err != nil {
				return policy.Parsed{}, fmt.Errorf("not the mirror of a variable: %w", err)
			}
			parsed, err := policy.Parse([]byte(variable.Policy))
			if err != nil {
				return parsed, fmt.Errorf("item %q: %w", keys.VariableItem, err)
			}
			if namespace, _, _ := strings.Cut(strings.TrimPrefix(entry.Key, cluster.Mirror()), "/"); namespace != adminNamespace {
				parsed.Rules, err = parsed.Rules.Scope(namespace)
			}
			return parsed, err
		},
	}
}

// Covers says whether the source would hold a policy at key.
func (s Source) Covers(key string) bool {
	_, isPolicy := s.Identify(store.Entry{Key: key, Value: []byte("[]")})
	return isPolicy && strings.HasPrefix(key, s.Prefix)
}

// Origin says which source and key a policy with this ID comes from, given the sources in use.
func Origin(id string, sources []Source) (source, key string) {
	source, name := report.SourcePrefix, id
	if escaped, ok := strings.CutPrefix(id, idEscaped); ok {
		name, _ = url.PathUnescape(escaped)
	}
	if key, ok := strings.CutPrefix(id, idKey); ok {
		return report.SourceKey, key
	}
	if variable, ok := strings.CutPrefix(id, idVariable); ok {
		source, name = report.SourceVariables, variable
	}
	for _, s := range sources {
		if s.Name == source {
			return source, s.Prefix + name
		}
	}
	return source, name
}

// IsSingleKey says whether the policy with this ID comes from a KeySource.
func IsSingleKey(id string) bool { return policy.IsSingleKey(id) }
