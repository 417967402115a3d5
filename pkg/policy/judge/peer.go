package judge

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/netreap/netreap/pkg/policy"
)

const reserved = "reserved"

// Peer is the other end of a connection, as a subject's rules see it.
type Peer struct {
	labels []label
	// Address and Name are those of a peer outside the cluster, as far as they are known.
	Address netip.Addr
	Name    string
}

// Labelled returns the peer with those labels: an endpoint, or a node by its reserved label.
func Labelled(labels ...string) *Peer { return &Peer{labels: parseLabels(labels)} }

// Outside returns a peer outside the cluster. The zero address stands for any that no CIDR rule
// names. Only an agent with IPv6 tells the world's two families apart.
func Outside(address netip.Addr, name string, dualStack bool) *Peer {
	world := "world"
	if address.Is6() {
		world = "world-ipv6"
	} else if dualStack {
		world = "world-ipv4"
	}
	return &Peer{labels: []label{{source: reserved, key: world}}, Address: address, Name: name}
}

// is says whether the peer has one of those reserved labels.
func (p *Peer) is(keys ...string) bool {
	return slices.ContainsFunc(p.labels, func(l label) bool { return l.source == reserved && slices.Contains(keys, l.key) })
}

func (p *Peer) isOutside() bool { return p.is("world", "world-ipv4", "world-ipv6") }

// isOf mirrors what policy.Rules.ForDirectory makes of an entity.
func (p *Peer) isOf(entity policy.Entity) bool {
	switch entity {
	case "all":
		return true
	case "world":
		return p.isOutside()
	case "cluster":
		return p.is("host", "remote-node", "init", "ingress", "health", "unmanaged", "kube-apiserver")
	case "cluster-mesh":
		return !p.isOutside()
	}
	return p.is(string(entity))
}

type label struct{ source, key, value string }

func parseLabels(texts []string) []label {
	set := make([]label, len(texts))
	for i, text := range texts {
		text, set[i].value, _ = strings.Cut(text, "=")
		set[i].source, set[i].key, _ = strings.Cut(text, ":")
	}
	return set
}

// selector is a policy.Selector, taken apart once.
type selector []term

type term struct {
	source, key string
	operator    policy.Operator
	values      []string
}

func newSelector(written policy.Selector) (s selector) {
	for _, e := range written.Terms() {
		source, key, _ := strings.Cut(e.Key, ":")
		s = append(s, term{source, key, e.Operator, e.Values})
	}
	return s
}

func (s selector) matches(set []label) bool {
	for i := range s {
		if !s[i].holds(set) {
			return false
		}
	}
	return true
}

func (t *term) holds(set []label) bool {
	has := false
	for i := range set {
		if l := &set[i]; l.key == t.key && (t.source == l.source || t.source == "any") {
			has = t.operator == policy.Exists || t.operator == policy.DoesNotExist || slices.Contains(t.values, l.value)
			break
		}
	}
	return has == (t.operator == policy.In || t.operator == policy.Exists)
}

func (s selector) String() string {
	if len(s) == 0 {
		return "everyone"
	}
	words := make([]string, len(s))
	for i, t := range s {
		name := t.source + ":" + t.key
		if t.operator == policy.In && len(t.values) == 1 {
			words[i] = name + "=" + t.values[0]
		} else {
			words[i] = strings.TrimSpace(name + " " + string(t.operator) + " " + strings.Join(t.values, "|"))
		}
	}
	return strings.Join(words, " ")
}
