package policy

import "slices"

// Enforceable decodes the result of Rules.JSON, and narrows it if the agent cannot enforce it.
func Enforceable(stored []byte, agent Agent) (Rules, error) {
	rules, err := Decode(stored)
	if err == nil && rules.Check(agent) != nil {
		rules = rules.Narrow(agent)
	}
	return rules, err
}

// Narrow is a stand-in for rules that fail Check, which passes Check and errs
// on the side of dropping traffic. An allow that the agent cannot enforce is
// emptied, so that its default-deny stays. A deny is widened to what the agent
// can express, and a requirement becomes a deny of the workloads that miss it.
//
// What no rule of this agent can express is left out: a deny of ICMP or of an
// extended protocol with that flag off, and a subject whose key it rejects.
func (rs Rules) Narrow(agent Agent) Rules {
	out := make(Rules, 0, len(rs))
	for _, rule := range rs {
		if agent.refusesSubject(&rule) != "" {
			continue
		}
		if agent.refusesDefaultAllow(&rule) != "" {
			rule.EnableDefaultDeny = DefaultDeny{}
		}
		if agent.refusesLog(&rule) != "" {
			rule.Log = Log{}
		}
		var added Rule
		narrowed := rule.edited(func(s section, e *Entry) {
			if agent.refusesRequires(s, e) != "" {
				requires := e.peers(s).requires
				if s.ingress {
					added.IngressDeny = append(added.IngressDeny, Entry{FromEndpoints: agent.violators(*requires)})
				} else {
					added.EgressDeny = append(added.EgressDeny, Entry{ToEndpoints: agent.violators(*requires)})
				}
				*requires = nil
			}
			switch {
			case agent.refusesEntry(&rule, s, e) == "":
			case s.deny:
				*e = agent.widerDeny(s, *e)
			default:
				*e = Entry{FromRequires: e.FromRequires, ToRequires: e.ToRequires}
			}
		})
		narrowed.IngressDeny = append(narrowed.IngressDeny, added.IngressDeny...)
		narrowed.EgressDeny = append(narrowed.EgressDeny, added.EgressDeny...)
		out = append(out, narrowed)
	}
	return out
}

// violators selects the Nomad workloads that miss any term of the requirements.
func (a Agent) violators(requires []Selector) (out []Selector) {
	workloads := Selector{}.and(Expression{Key: NamespaceKey, Operator: Exists})
	for _, required := range requires {
		if a.refusesSelectors(required) != "" {
			return []Selector{workloads}
		}
		for _, term := range required.Terms() {
			out = append(out, workloads.and(term.negated()))
		}
	}
	return out
}

func (a Agent) widerDeny(s section, e Entry) Entry {
	if a.refusesPeers(s, &e) != "" {
		wider := []Entity{"all"}
		if len(*e.peers(s).nodes) > 0 {
			wider = []Entity{"remote-node"}
		}
		e = Entry{FromRequires: e.FromRequires, ToRequires: e.ToRequires, ToPorts: e.ToPorts, ICMPs: e.ICMPs}
		*e.peers(s).entities = wider
	}
	if !e.hasPorts() {
		return e
	}
	if !a.ICMPRules {
		e.ICMPs = nil
	}
	e.ToPorts = slices.DeleteFunc(mapped(e.ToPorts, a.widerPorts), func(p PortRule) bool { return len(p.Ports) == 0 })
	if !e.hasPorts() {
		return Entry{FromRequires: e.FromRequires, ToRequires: e.ToRequires}
	}
	return e
}

// widerPorts replaces each port that the agent refuses by all ports of its protocol.
func (a Agent) widerPorts(rule PortRule) (out PortRule) {
	for _, port := range rule.Ports {
		switch {
		case a.refusesPort(port) == "":
			out.Ports = append(out.Ports, port)
		case protocolSince(port.Protocol) == OldestMinor:
			out.Ports = append(out.Ports, Port{Port: "0", Protocol: port.Protocol})
		}
	}
	return out
}
