package policy

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Switches are the settings under which an agent accepts a rule and then silently does not carry it out. Check
// ignores them, because refusing the policy would take its other rules out of force too.
type Switches struct {
	HostFirewall bool // --enable-host-firewall
	// NoDevices says that the host firewall is attached to no network device.
	NoDevices bool
	SCTP      bool // --enable-sctp
	// Authenticates says whether the agent does mutual authentication. It is called only for a rule that asks for it.
	Authenticates func() bool
	// Drops says whether a label filter keeps the key, "source:key", from all workloads. With no filter it is nil.
	Drops func(key string) bool
}

// Void says why a rule does not do what it says, and how to mend that.
type Void struct{ Cause, Remedy string }

// MayVoid is a quick test that avoids decoding most policies. If it returns
// false, Rules.Void finds nothing in that result of Rules.JSON.
func (s Switches) MayVoid(stored []byte) bool {
	has := func(text string) bool { return bytes.Contains(stored, []byte(text)) }
	return s.Drops != nil || MayHaveHostRules(stored) || has(`"authentication"`) || has(`"port":"0","endPort"`) || has(`"protocol":"S`) || has(`"protocol":"s`)
}

// Void finds the first rule that the switches make void.
func (rs Rules) Void(s Switches) (Void, bool) {
	for i, rule := range rs {
		if !rule.hasIngress() && !rule.hasEgress() {
			continue
		}
		if found := s.voidsSubject(&rule); found != (Void{}) {
			return Void{fmt.Sprintf("[%d]: %s", i, found.Cause), found.Remedy}, true
		}
		for _, in := range rule.sections() {
			for j, e := range *in.entries {
				if found := s.voidsEntry(in, &e); found != (Void{}) {
					return Void{fmt.Sprintf("[%d].%s[%d]: %s", i, in.name, j, found.Cause), found.Remedy}, true
				}
			}
		}
	}
	return Void{}, false
}

func (s Switches) voidsSubject(r *Rule) Void {
	switch {
	case r.EndpointSelector != nil:
		return s.voidsSelectors(*r.EndpointSelector)
	case !s.HostFirewall:
		return Void{"a nodeSelector rule does nothing, since the agent's host firewall is off", "start the agent with --enable-host-firewall, or remove the rule"}
	case len(Rules{*r}.NodeKeys()) > 0:
		return Void{"its nodeSelector cannot be judged, since Nomad has yet to give this node's labels", "bring Nomad back, or give the token read on nodes"}
	case !r.NodeSelector.Matches(LabelHost):
		return Void{"its nodeSelector selects no node, since every node has the label " + LabelHost + " and no other reserved one", "write nodeSelector: {}, or remove the rule"}
	case s.NoDevices:
		return Void{"a nodeSelector rule does nothing, since the agent's host firewall has no network device", "name the node's devices in the agent's --devices, or remove the rule"}
	}
	return Void{}
}

func (s Switches) voidsEntry(in section, e *Entry) Void {
	isSCTP := func(p Port) bool { return strings.EqualFold(p.Protocol, "SCTP") }
	switch {
	case slices.ContainsFunc(e.ToPorts, func(p PortRule) bool { return slices.ContainsFunc(p.Ports, Port.rangesFromZero) }):
		return Void{rangeFromZero, startAtOne}
	case !in.deny && !s.SCTP && slices.ContainsFunc(e.ToPorts, func(p PortRule) bool { return slices.ContainsFunc(p.Ports, isSCTP) }):
		return Void{"it allows no SCTP, since the agent's support for that is off", "start the agent with --enable-sctp, or remove the port"}
	case e.Authentication != nil && e.Authentication.Mode == "test-always-fail", e.Authentication != nil && e.Authentication.Mode == "required" && !s.Authenticates():
		return Void{"it allows nothing, since the agent does no mutual authentication", "set that up on the agent (--mesh-auth-mutual-listener-port), or remove authentication"}
	}
	return cmp.Or(s.voidsSelectors(*e.peers(in).endpoints...), s.voidsSelectors(*e.peers(in).requires...))
}

func (s Switches) voidsSelectors(selectors ...Selector) Void {
	if s.Drops == nil {
		return Void{}
	}
	for _, selector := range selectors {
		for _, term := range selector.Terms() {
			if s.Drops(term.Key) {
				return Void{
					fmt.Sprintf("no workload has the label %q that it selects by, since a label filter leaves that out", term.Key),
					"let it through --labels or --label-prefix-file, on the agent and the operator, or select by another label",
				}
			}
		}
	}
	return Void{}
}

// VoidAnywhere finds the first rule that is void on every agent outside Kubernetes, whatever its switches.
func (rs Rules) VoidAnywhere() (Void, bool) {
	return rs.ForNode(nil).Void(Switches{HostFirewall: true, SCTP: true, Authenticates: func() bool { return false }})
}
