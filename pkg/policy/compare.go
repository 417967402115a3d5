package policy

import "slices"

// meaning is the same text for two rules that differ only in spelling, labels and description.
func (r Rule) meaning() string {
	r.Labels, r.Description = nil, ""
	return string(Rules{r.canonical()}.JSON())
}

// Without returns the rules that others lacks, however the two spell them.
func (rs Rules) Without(others Rules) Rules {
	known := make(map[string]bool, len(others))
	for _, rule := range others {
		known[rule.meaning()] = true
	}
	return slices.DeleteFunc(slices.Clone(rs), func(rule Rule) bool { return known[rule.meaning()] })
}

// Subjects returns rules that have only the subject selectors of rs.
func (rs Rules) Subjects() Rules {
	return mapped(rs, func(r Rule) Rule { return Rule{EndpointSelector: r.EndpointSelector, NodeSelector: r.NodeSelector} })
}

// Entries returns the same policy with one entry in each rule.
func (rs Rules) Entries() (split Rules) {
	for _, rule := range rs {
		for i, s := range rule.sections() {
			for _, entry := range *s.entries {
				one := Rule{EndpointSelector: rule.EndpointSelector, NodeSelector: rule.NodeSelector, EnableDefaultDeny: rule.EnableDefaultDeny}
				*one.sections()[i].entries = []Entry{entry}
				split = append(split, one)
			}
		}
	}
	return split
}

// Direction is what some rules do to ingress, or to egress.
type Direction struct {
	// Governed says that they have an entry for it, even one that only closes it.
	Governed       bool
	Allows, Denies bool
}

// Directions says what the rules do in each direction.
func (rs Rules) Directions() (ingress, egress Direction) {
	for _, rule := range rs {
		for _, s := range rule.sections() {
			d := &egress
			if s.ingress {
				d = &ingress
			}
			for _, entry := range *s.entries {
				matches := entry.hasPeers() || entry.hasPorts()
				d.Governed, d.Allows, d.Denies = true, d.Allows || matches && !s.deny, d.Denies || matches && s.deny
			}
		}
	}
	return ingress, egress
}
