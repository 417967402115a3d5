package policy

import "slices"

// section is one of a rule's four lists of entries.
type section struct {
	name          string
	ingress, deny bool
	entries       *[]Entry
}

func (r *Rule) sections() [4]section {
	return [4]section{
		{"ingress", true, false, &r.Ingress},
		{"ingressDeny", true, true, &r.IngressDeny},
		{"egress", false, false, &r.Egress},
		{"egressDeny", false, true, &r.EgressDeny},
	}
}

func (r *Rule) hasIngress() bool { return len(r.Ingress)+len(r.IngressDeny) > 0 }
func (r *Rule) hasEgress() bool  { return len(r.Egress)+len(r.EgressDeny) > 0 }

// edited copies r, and lets edit assign to the fields of each copied entry.
func (r Rule) edited(edit func(section, *Entry)) Rule {
	for _, s := range r.sections() {
		*s.entries = slices.Clone(*s.entries)
		for i := range *s.entries {
			edit(s, &(*s.entries)[i])
		}
	}
	return r
}

// peers gives an entry's from and to fields one set of names.
type peers struct {
	endpoints, requires, nodes *[]Selector
	cidrs                      *[]CIDR
	cidrSets                   *[]CIDRRule
	entities                   *[]Entity
}

func (e *Entry) peers(s section) peers {
	if s.ingress {
		return peers{&e.FromEndpoints, &e.FromRequires, &e.FromNodes, &e.FromCIDR, &e.FromCIDRSet, &e.FromEntities}
	}
	return peers{&e.ToEndpoints, &e.ToRequires, &e.ToNodes, &e.ToCIDR, &e.ToCIDRSet, &e.ToEntities}
}

func (e *Entry) hasPeers() bool {
	return len(e.FromEndpoints)+len(e.FromCIDR)+len(e.FromCIDRSet)+len(e.FromEntities)+len(e.FromGroups)+len(e.FromNodes)+
		len(e.ToEndpoints)+len(e.ToCIDR)+len(e.ToCIDRSet)+len(e.ToEntities)+len(e.ToGroups)+len(e.ToNodes)+
		len(e.ToServices)+len(e.ToFQDNs) > 0
}

func (e *Entry) hasPorts() bool { return len(e.ToPorts)+len(e.ICMPs) > 0 }

// requests is the port rule's L7 rules, empty when it has none.
func (p *PortRule) requests() L7Rules {
	if p.Rules == nil {
		return L7Rules{}
	}
	return *p.Rules
}

func (l L7Rules) empty() bool {
	return len(l.HTTP)+len(l.Kafka)+len(l.DNS)+len(l.L7) == 0 && l.L7Proto == ""
}

// mapped applies f to each item, into a new slice.
func mapped[T any](items []T, f func(T) T) []T {
	out := slices.Clone(items)
	for i := range out {
		out[i] = f(out[i])
	}
	return out
}
