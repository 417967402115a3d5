package explain

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cilium/cilium/pkg/policy/types"
	"github.com/cilium/cilium/pkg/u8proto"
)

// Verdict is what happens to a connection as it leaves its source and as it enters its destination.
type Verdict struct {
	Egress  Decision `json:"egress"`
	Ingress Decision `json:"ingress"`
}

// Allowed says whether the connection passes both ends.
func (v Verdict) Allowed() bool { return v.Egress.Allowed && v.Ingress.Allowed }

// Decision is one end's part of a Verdict.
type Decision struct {
	Allowed bool `json:"allowed"`
	// By lists the entries that decided. With none, it is the default: denied
	// where some rule selects this end in this direction, and else allowed.
	By []Origin `json:"by,omitempty"`
	// Setting names the node's setting that decided, where no entry did.
	Setting string `json:"setting,omitempty"`
	// ClosedBy names the policies that make this end drop what no entry allows, where that decided.
	ClosedBy []string `json:"closedBy,omitempty"`
	// Unknown says why packets may fare otherwise, if so.
	Unknown string `json:"-"`
}

// NeedsAuthentication is the Unknown of a Decision whose rule asks for mutual authentication.
const NeedsAuthentication = "a rule asks for mutual authentication, which drops the connection unless the agents have it set up, as only on Kubernetes"

// Default says whether no entry matched.
func (d Decision) Default() bool { return len(d.By) == 0 }

// Explain decides a connection to a port. The protocol is TCP, UDP or SCTP, in either case; or ICMP or ICMPv6, whose port is a type.
func (e *Engine) Explain(from, to Peer, port uint16, protocol string) (v Verdict, err error) {
	if v.Egress, err = e.Decide(from, to, port, protocol, false); err == nil {
		v.Ingress, err = e.Decide(to, from, port, protocol, true)
	}
	return v, err
}

// Decide is one half of Explain: what subject does with a connection to the peer or, if ingress is set, from the peer.
func (e *Engine) Decide(subject, peer Peer, port uint16, protocol string, ingress bool) (Decision, error) {
	proto, err := u8proto.ParseProtocol(protocol)
	if err != nil || !slices.Contains(append(protocols(), u8proto.ICMP, u8proto.ICMPv6), proto) {
		return Decision{}, fmt.Errorf("protocol %q is not supported: use tcp, udp, sctp, icmp or icmpv6", protocol)
	}
	if port == 0 {
		return Decision{}, errors.New("port 0 is not allowed: use 1 to 65535")
	}
	direction, own, other := types.EgressKey(), "source", "destination"
	if ingress {
		direction, own, other = types.IngressKey(), other, own
	}
	judge, err := newMember(subject)
	if err != nil {
		return Decision{}, fmt.Errorf("the %s: %w", own, err)
	}
	judged, err := newMember(peer)
	if err != nil {
		return Decision{}, fmt.Errorf("the %s: %w", other, err)
	}
	n, err := newEnd(e.entries, judge, judged, port, direction)
	if err != nil {
		return Decision{}, err
	}
	return e.decide(n, proto, port), nil
}

// ClosedBy names the policies that make a subject drop, in one direction, what no entry allows.
func (e *Engine) ClosedBy(subject Peer, ingress bool) (names []string) {
	m, err := newMember(subject)
	for _, entry := range e.entries {
		if err != nil || entry.Node || !entry.DefaultDeny || entry.Ingress != ingress || !entry.Subject.Matches(m.identity.LabelArray) {
			continue
		}
		if i, err := strconv.Atoi(entry.Labels.Get("any:" + originLabel)); err == nil && i < len(e.origins)-e.settings {
			names = append(names, e.origins[i].Policy)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (e *Engine) decide(n end, protocol u8proto.U8proto, port uint16) Decision {
	if n.policy == nil {
		return Decision{Allowed: true}
	}
	entry, meta, _ := n.policy.Lookup(n.key.WithPortProto(protocol, port))
	var indexes []int
	for _, tags := range meta.LabelArray() {
		if i, err := strconv.Atoi(tags.Get("any:" + originLabel)); err == nil {
			indexes = append(indexes, i)
		}
	}
	slices.Sort(indexes)
	decision := Decision{Allowed: !entry.IsDeny()}
	if decision.Allowed && entry.AuthRequirement.AuthType() != types.AuthTypeDisabled {
		decision.Unknown = NeedsAuthentication
	}
	for _, i := range slices.Compact(indexes) {
		switch {
		case strings.HasSuffix(e.origins[i].Section, "Deny") != entry.IsDeny():
			// The engine also names the allows that a deny overrode.
		case i < len(e.origins)-e.settings:
			decision.By = append(decision.By, e.origins[i])
		case decision.Default():
			decision.Setting = e.origins[i].Policy
		}
	}
	return decision
}
