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
}

// Default says whether no entry matched.
func (d Decision) Default() bool { return len(d.By) == 0 }

// Explain decides a connection to a port. The protocol is TCP, UDP or SCTP, in either case.
func (e *Engine) Explain(from, to Peer, port uint16, protocol string) (Verdict, error) {
	proto, err := u8proto.ParseProtocol(protocol)
	if err != nil || !slices.Contains(protocols(), proto) {
		return Verdict{}, fmt.Errorf("protocol %q is not supported: use tcp, udp or sctp", protocol)
	}
	if port == 0 {
		return Verdict{}, errors.New("port 0 is not allowed: use 1 to 65535")
	}
	source, err := newMember(from)
	if err != nil {
		return Verdict{}, fmt.Errorf("the source: %w", err)
	}
	destination, err := newMember(to)
	if err != nil {
		return Verdict{}, fmt.Errorf("the destination: %w", err)
	}
	egress, errEgress := newEnd(e.entries, source, destination, port, types.EgressKey())
	ingress, errIngress := newEnd(e.entries, destination, source, port, types.IngressKey())
	if err := errors.Join(errEgress, errIngress); err != nil {
		return Verdict{}, err
	}
	return Verdict{e.decide(egress, proto, port), e.decide(ingress, proto, port)}, nil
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
	for _, i := range slices.Compact(indexes) {
		// The engine also names the allows that a deny overrode.
		if strings.HasSuffix(e.origins[i].Section, "Deny") == entry.IsDeny() {
			decision.By = append(decision.By, e.origins[i])
		}
	}
	return decision
}
