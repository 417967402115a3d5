package policy

import (
	"slices"
	"strings"
)

const reserved = "reserved:"

// canonicalKey spells a selector's key as "source:key", the way that agent 1.15 reads it.
func canonicalKey(key string) string {
	source, name, found := strings.Cut(key, ":")
	switch {
	case found && source != "" && !strings.ContainsAny(source, "$.") && !strings.Contains(name, "="):
		return key
	case strings.HasPrefix(key, "$"):
		source, name = "reserved", key[1:]
	case !found && strings.HasPrefix(key, "reserved."):
		source, name = "reserved", strings.TrimPrefix(key, "reserved.")
	case !found:
		source, name = "any", key
	case source == "":
		source = "any"
	}
	name, _, _ = strings.Cut(name, "=")
	return strings.Replace(source+"."+name, ".", ":", 1)
}

// canonical gives every key its source. Of two spellings of one key, both terms are kept.
func (s Selector) canonical() Selector {
	out := Selector{MatchExpressions: mapped(s.MatchExpressions, func(e Expression) Expression {
		e.Key = canonicalKey(e.Key)
		return e
	})}
	if len(s.MatchLabels) == 0 {
		return out
	}
	out.MatchLabels = make(map[string]string, len(s.MatchLabels))
	for _, written := range s.labelKeys() {
		key, value := canonicalKey(written), s.MatchLabels[written]
		if other, taken := out.MatchLabels[key]; taken && other != value {
			out = out.and(Expression{key, In, []string{value}})
		} else {
			out.MatchLabels[key] = value
		}
	}
	return out
}

// labelKeys lists the keys of MatchLabels as they are written, in order.
func (s Selector) labelKeys() []string {
	keys := make([]string, 0, len(s.MatchLabels))
	for key := range s.MatchLabels {
		keys = append(keys, key)
	}
	slices.Sort(keys)
	return keys
}

// isPlainName is a quick test that avoids Kubernetes' regular expressions for most names. A name
// that it accepts is valid both as a label's key and as a label's value.
func isPlainName(name string) bool {
	for i, c := range []byte(name) {
		alphanumeric := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
		if !alphanumeric && (i == 0 || i == len(name)-1 || c != '-' && c != '_' && c != '.') {
			return false
		}
	}
	return name != "" && len(name) <= 63
}

// and adds the terms that s does not have yet.
func (s Selector) and(terms ...Expression) Selector {
	s.MatchExpressions = slices.Clip(s.MatchExpressions)
	for _, term := range terms {
		if !slices.ContainsFunc(s.MatchExpressions, term.equal) {
			s.MatchExpressions = append(s.MatchExpressions, term)
		}
	}
	return s
}

// Terms lists all that the selector demands, in a fixed order, with each key spelled "source:key".
func (s Selector) Terms() []Expression {
	terms := make([]Expression, 0, len(s.MatchLabels)+len(s.MatchExpressions))
	for _, key := range s.labelKeys() {
		terms = append(terms, Expression{canonicalKey(key), In, []string{s.MatchLabels[key]}})
	}
	for _, e := range s.MatchExpressions {
		terms = append(terms, Expression{canonicalKey(e.Key), e.Operator, e.Values})
	}
	return terms
}

func (s Selector) empty() bool { return len(s.MatchLabels)+len(s.MatchExpressions) == 0 }

func (e Expression) equal(other Expression) bool {
	return e.Key == other.Key && e.Operator == other.Operator && slices.Equal(e.Values, other.Values)
}

// positive says whether the term holds only for identities that have its label.
func (e Expression) positive() bool { return e.Operator == In || e.Operator == Exists }

func (e Expression) negated() Expression {
	e.Operator = map[Operator]Operator{In: NotIn, NotIn: In, Exists: DoesNotExist, DoesNotExist: Exists}[e.Operator]
	return e
}
