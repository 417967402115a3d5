package explain

import (
	"fmt"
	"log/slog"
	"maps"
	"math"
	"slices"
	"strconv"
	"sync"

	"github.com/cilium/cilium/pkg/endpoint/regeneration"
	"github.com/cilium/cilium/pkg/identity"
	cilium "github.com/cilium/cilium/pkg/policy"
	"github.com/cilium/cilium/pkg/policy/api"
	"github.com/cilium/cilium/pkg/policy/types"
	testpolicy "github.com/cilium/cilium/pkg/testutils/policy"
	"github.com/cilium/cilium/pkg/u8proto"
)

// end is one member's policy map, asked about another member in one direction.
type end struct {
	// policy is nil for a member that no policy governs.
	policy *cilium.EndpointPolicy
	key    types.Key
}

func discard() *slog.Logger { return slog.New(slog.DiscardHandler) }

// newEnd computes the part of subject's policy map that concerns one peer and port. The whole map would be too costly,
// since it has a key for each peer and port.
func newEnd(all types.PolicyEntries, subject, peer member, port uint16, direction types.Key) (end, error) {
	if !subject.governed {
		return end{}, nil
	}
	var concerning types.PolicyEntries
	for _, entry := range all {
		if entry.Subject.Matches(subject.identity.LabelArray) {
			concerning = append(concerning, cutTo(*entry, peer, port))
		}
	}
	policy, err := policyMap(concerning, subject, peer)
	return end{policy, direction.WithIdentity(peer.identity.ID)}, err
}

// cutTo takes the other peers and ports out of an entry. An entry with none left is kept, since it may still close its subject.
func cutTo(entry types.PolicyEntry, peer member, port uint16) *types.PolicyEntry {
	// Two modes of authentication for any peer and port fail the whole map.
	if entry.Authentication != nil {
		return &entry
	}
	// An empty list of selectors means every peer, and nil means none.
	if len(entry.L3) > 0 {
		var own types.Selectors
		for _, selector := range entry.L3 {
			if peer.isPeerOf(selector) {
				own = append(own, selector)
			}
		}
		entry.L3 = own
	}
	var rules api.PortRules
	for _, rule := range entry.L4 {
		if rule.Ports = slices.DeleteFunc(slices.Clone(rule.Ports), func(p api.PortProtocol) bool { return misses(p, port) }); len(rule.Ports) > 0 {
			rules = append(rules, rule)
		}
	}
	if len(entry.L4) > 0 && len(rules) == 0 {
		entry.L3 = nil
	}
	entry.L4 = rules
	return &entry
}

// misses says that p certainly does not cover the port. For a named port, that is not known.
func misses(p api.PortProtocol, port uint16) bool {
	first, last, numeric := span(p)
	return numeric && first != 0 && (int32(port) < first || int32(port) > last)
}

func span(p api.PortProtocol) (first, last int32, numeric bool) {
	number, err := strconv.ParseUint(p.Port, 0, 16)
	return int32(number), max(int32(number), p.EndPort), err == nil
}

// policyMap takes the steps of Cilium's LookupFlow, and keeps the result. Each map has its own
// repository, since one that learns of an identity after it has rules starts a goroutine that never ends.
func policyMap(entries types.PolicyEntries, subject, peer member) (*cilium.EndpointPolicy, error) {
	identities := maps.Clone(reservedIdentities())
	identities[peer.identity.ID] = peer.identity.LabelArray
	repo := cilium.NewPolicyRepository(discard(), identities, nil, nil, nil, testpolicy.NewPolicyMetricsNoop())
	repo.GetSubjectSelectorCache().UpdateIdentities(identity.IdentityMap{subject.identity.ID: subject.identity.LabelArray}, nil, new(sync.WaitGroup))
	repo.MustAddPolicyEntries(entries)
	selectors, _, err := repo.ComputeSelectorPolicy(subject.identity)
	if err != nil {
		return nil, fmt.Errorf("resolving the policy of %s: %w", subject.identity.LabelArray, err)
	}
	return selectors.DistillPolicy(discard(), owner{}, nil), nil
}

func (n end) allows(protocol u8proto.U8proto, port uint16) bool {
	if n.policy == nil {
		return true
	}
	entry, _, _ := n.policy.Lookup(n.key.WithPortProto(protocol, port))
	return !entry.IsDeny()
}

// open lists the ports that it allows.
func (n end) open() (ports Ports) {
	for _, protocol := range protocols() {
		joined := false
		for _, first := range n.edges(protocol) {
			allowed := n.allows(protocol, first)
			if allowed && !joined {
				ports = append(ports, PortRange{protocol.String(), first, math.MaxUint16})
			} else if !allowed && joined {
				ports[len(ports)-1].Last = first - 1
			}
			joined = allowed
		}
	}
	return ports
}

// edges lists the ports at which its verdict may change: where some key's ports start or end.
func (n end) edges(protocol u8proto.U8proto) []uint16 {
	starts := []uint16{1}
	if n.policy == nil {
		return starts
	}
	for key := range n.policy.Entries() {
		if key.Nexthdr != protocol {
			continue
		}
		if starts = append(starts, max(1, key.DestPort)); key.EndPort() < math.MaxUint16 {
			starts = append(starts, key.EndPort()+1)
		}
	}
	slices.Sort(starts)
	return slices.Compact(starts)
}

// owner is a Nomad workload as the engine sees it: not the host, and with no named ports.
type owner struct{}

func (owner) GetID() uint64                                      { return 0 }
func (owner) GetIngressNamedPort(string, u8proto.U8proto) uint16 { return 0 }
func (owner) PolicyDebug(string, ...any)                         {}
func (owner) IsHost() bool                                       { return false }
func (owner) PreviousMapStateSizes() cilium.MapStateSizes        { return cilium.MapStateSizes{} }

func (owner) RegenerateIfAlive(*regeneration.ExternalRegenerationMetadata) <-chan bool {
	done := make(chan bool)
	close(done)
	return done
}
