package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// The supported agents are Cilium 1.OldestMinor to 1.NewestMinor.
const (
	OldestMinor = 15
	NewestMinor = 20
)

// Agent holds what decides which rules a Cilium agent can enforce: its version, its flags, and its operator's flags.
type Agent struct {
	Minor               int
	L7Proxy             bool // --enable-l7-proxy
	ICMPRules           bool // --enable-icmp-rules
	NodeSelectorLabels  bool // --enable-node-selector-labels
	ExtendedIPProtocols bool // --enable-extended-ip-protocols
	NonDefaultDeny      bool // --enable-non-default-deny-policies
	// Starting says that the agent does not run yet, and will find the rules in its directory when it starts.
	Starting bool
	// NoServices says that its operator runs without --services, so that no workload has a service's label.
	NoServices bool
	// NamesPolicies says that its operator runs with --flows, so that Hubble is to name the policy of each rule.
	NamesPolicies bool
}

// Newest is the newest supported agent, with every flag on.
func Newest() Agent {
	return Agent{Minor: NewestMinor, L7Proxy: true, ICMPRules: true, NodeSelectorLabels: true, ExtendedIPProtocols: true, NonDefaultDeny: true}
}

// Check says why the agent cannot enforce rules that came from Parse or ParseLegacy, or returns nil.
func (rs Rules) Check(agent Agent) error {
	for i := range rs {
		rule := &rs[i]
		if why := cmp.Or(agent.refusesSubject(rule), agent.refusesDefaultAllow(rule), agent.refusesLog(rule)); why != "" {
			return &Error{Path: fmt.Sprintf("[%d]", i), Cause: why}
		}
		for _, s := range rule.sections() {
			for j := range *s.entries {
				if why := agent.refusesEntry(rule, s, &(*s.entries)[j]); why != "" {
					return &Error{Path: fmt.Sprintf("[%d].%s[%d]", i, s.name, j), Cause: why}
				}
			}
		}
	}
	return nil
}

// The methods below give the reason for a refusal, or "".

func (a Agent) since(minor int, feature string) string {
	if a.Minor >= minor {
		return ""
	}
	return fmt.Sprintf("%s is newer than the agent: it needs Cilium 1.%d, and the agent is 1.%d", feature, minor, a.Minor)
}

func (a Agent) removed(minor int, feature string) string {
	if a.Minor < minor {
		return ""
	}
	return fmt.Sprintf("%s is a removed feature: Cilium dropped it in 1.%d, and the agent is 1.%d", feature, minor, a.Minor)
}

func needsFlag(on bool, flag, feature string) string {
	if on {
		return ""
	}
	return fmt.Sprintf("%s needs the agent flag --%s, which is off", feature, flag)
}

func needsKubernetes(feature string) string {
	return feature + " needs Kubernetes objects, which a Nomad cluster does not have"
}

func (a Agent) refusesSubject(r *Rule) string {
	if subject := cmp.Or(r.EndpointSelector, r.NodeSelector); subject != nil {
		return a.refusesSelectors(*subject)
	}
	return ""
}

func (a Agent) refusesDefaultAllow(r *Rule) string {
	if r.defaultAllows() == (DefaultDeny{}) {
		return ""
	}
	return cmp.Or(a.since(16, "enableDefaultDeny"), needsFlag(a.NonDefaultDeny, "enable-non-default-deny-policies", "enableDefaultDeny"))
}

func (a Agent) refusesLog(r *Rule) string {
	if r.Log.Value == "" {
		return ""
	}
	return a.since(firstWithLog, "log")
}

// refusesSelectors also applies the rule of agents before 1.20, which validate a key with its source in front.
func (a Agent) refusesSelectors(selectors ...Selector) string {
	if why := a.refusesServices(selectors...); why != "" || a.Minor >= 20 {
		return why
	}
	for _, selector := range selectors {
		for _, term := range selector.Terms() {
			if key := strings.Replace(term.Key, ":", ".", 1); !isPlainName(key) && len(validation.IsQualifiedName(key)) > 0 {
				return a.since(20, fmt.Sprintf("the label key %q, which with its source is no Kubernetes label key,", term.Key))
			}
		}
	}
	return ""
}

func (a Agent) refusesEntry(r *Rule, s section, e *Entry) string {
	why := cmp.Or(a.refusesRequires(s, e), a.refusesPeers(s, e))
	if len(e.ICMPs) > 0 {
		why = cmp.Or(why, needsFlag(a.ICMPRules, "enable-icmp-rules", "icmps"))
	}
	for i := range e.ToPorts {
		why = cmp.Or(why, a.refusesProxy(r, &e.ToPorts[i]))
		for _, port := range e.ToPorts[i].Ports {
			if !port.named() || !s.ingress || r.EndpointSelector == nil {
				why = cmp.Or(why, a.refusesPort(port))
			}
		}
	}
	return why
}

func (s section) field(name string) string {
	if s.ingress {
		return "from" + name
	}
	return "to" + name
}

func (a Agent) refusesRequires(s section, e *Entry) string {
	requires := *e.peers(s).requires
	if len(requires) == 0 {
		return ""
	}
	return cmp.Or(a.removed(19, s.field("Requires")), a.refusesSelectors(requires...))
}

func (a Agent) refusesPeers(s section, e *Entry) string {
	p := e.peers(s)
	switch {
	case len(e.ToServices) > 0:
		return needsKubernetes("toServices with anything but k8sService")
	case len(e.FromGroups)+len(e.ToGroups) > 0:
		return needsKubernetes(s.field("Groups"))
	case slices.ContainsFunc(*p.cidrSets, func(c CIDRRule) bool { return c.GroupRef != "" || c.GroupSelector != nil }):
		return needsKubernetes("a CIDR group")
	case slices.Contains(*p.entities, "cluster-mesh"):
		return a.since(20, "entity cluster-mesh")
	case len(*p.nodes) > 0:
		return cmp.Or(a.since(16, s.field("Nodes")),
			needsFlag(a.NodeSelectorLabels, "enable-node-selector-labels", s.field("Nodes")), a.refusesSelectors(*p.nodes...))
	case len(e.ToFQDNs) > 0:
		return cmp.Or(needsFlag(a.L7Proxy, "enable-l7-proxy", "toFQDNs"), a.refusesNames(e.ToFQDNs))
	}
	return a.refusesSelectors(*p.endpoints...)
}

// refusesNames refuses "**" where it would silently mean "*".
func (a Agent) refusesNames(names []FQDN) string {
	if a.Starting && a.Minor == 17 && len(names) > 0 {
		// Cilium 1.17 reads its directory before it is able to compile a DNS pattern.
		return "Cilium 1.17 exits if it finds a DNS name in a rule at its start; the operator puts the rule back once the agent runs"
	}
	if slices.ContainsFunc(names, func(n FQDN) bool { return strings.HasPrefix(n.MatchPattern, "**") }) {
		return a.since(19, "a matchPattern that starts with **")
	}
	return ""
}

func (a Agent) refusesProxy(r *Rule, p *PortRule) string {
	l7, why := p.requests(), ""
	switch {
	case p.Listener != nil:
		return needsKubernetes("listener")
	case l7.empty() && p.TerminatingTLS == nil && p.OriginatingTLS == nil && len(p.ServerNames) == 0:
		return ""
	case len(l7.Kafka) > 0:
		why = a.removed(20, "kafka")
	case l7.L7Proto != "":
		why = a.removed(20, "l7proto")
	case r.NodeSelector != nil && !l7.empty():
		why = a.since(17, "a DNS rule under nodeSelector")
	}
	if !l7.empty() && slices.ContainsFunc(p.Ports, Port.isRange) {
		why = cmp.Or(why, a.since(17, "an HTTP, Kafka or l7proto rule with endPort"))
	}
	return cmp.Or(why, a.refusesNames(l7.DNS), needsFlag(a.L7Proxy, "enable-l7-proxy", "a DNS, HTTP or TLS rule"))
}

func (p Port) isRange() bool {
	first, _ := strconv.Atoi(p.Port)
	return int(p.EndPort) > first
}

func (a Agent) refusesPort(p Port) string {
	switch minor := protocolSince(p.Protocol); {
	case p.named():
		return fmt.Sprintf("the named port %q can be a label only in the ingress of a workload, whose own node knows the number: give a number, or no port", p.Port)
	case minor > OldestMinor:
		feature := "protocol " + p.Protocol
		return cmp.Or(a.since(minor, feature), needsFlag(a.ExtendedIPProtocols, "enable-extended-ip-protocols", feature))
	case p.Port == "":
		const feature = "a protocol with no port"
		return cmp.Or(a.since(19, feature), needsFlag(a.ExtendedIPProtocols, "enable-extended-ip-protocols", feature))
	case p.EndPort != 0:
		return a.since(16, "endPort")
	}
	return ""
}

// protocolSince is the first minor version that knows a protocol, or 0.
func protocolSince(protocol string) int {
	switch strings.ToUpper(protocol) {
	case "", "ANY", "TCP", "UDP", "SCTP":
		return OldestMinor
	case "VRRP", "IGMP":
		return 19
	case "GRE", "IPIP", "IPV6", "ESP", "AH":
		return 20
	}
	return 0
}
