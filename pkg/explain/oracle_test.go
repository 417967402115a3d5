package explain

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/cilium/cilium/pkg/identity"
	cilium "github.com/cilium/cilium/pkg/policy"
	"github.com/cilium/cilium/pkg/policy/types"
	testpolicy "github.com/cilium/cilium/pkg/testutils/policy"
	"github.com/cilium/cilium/pkg/u8proto"
	"github.com/stretchr/testify/require"
)

// oracle takes no short cut: like an agent, it gives each peer an identity of its
// own, and has Cilium compute each whole policy map from all rules and all peers.
type oracle struct {
	*Engine
	identities identity.IdentityMap
	members    []member
	// maps is nil for a peer that no endpointSelector applies to.
	maps []*cilium.EndpointPolicy
}

func newOracle(t *testing.T, e *Engine, peers ...Peer) *oracle {
	t.Helper()
	o := &oracle{Engine: e, identities: maps.Clone(reservedIdentities()), maps: make([]*cilium.EndpointPolicy, len(peers))}
	for i, peer := range peers {
		m, err := newMember(peer)
		require.NoError(t, err)
		if !m.identity.ID.IsReservedIdentity() {
			m.identity = identity.NewIdentity(m.identity.ID+identity.NumericIdentity(i), m.identity.Labels)
		}
		o.members, o.identities[m.identity.ID] = append(o.members, m), m.identity.LabelArray
	}
	for i, m := range o.members {
		if m.governed {
			repo := cilium.NewPolicyRepository(discard(), o.identities, nil, nil, nil, testpolicy.NewPolicyMetricsNoop())
			repo.GetSubjectSelectorCache().UpdateIdentities(identity.IdentityMap{m.identity.ID: m.identity.LabelArray}, nil, new(sync.WaitGroup))
			repo.MustAddPolicyEntries(e.entries)
			selectors, _, err := repo.ComputeSelectorPolicy(m.identity)
			require.NoError(t, err)
			o.maps[i] = selectors.DistillPolicy(discard(), owner{}, nil)
		}
	}
	return o
}

func (o *oracle) ends(from, to int) (egress, ingress end) {
	return end{o.maps[from], types.EgressKey().WithIdentity(o.members[to].identity.ID)},
		end{o.maps[to], types.IngressKey().WithIdentity(o.members[from].identity.ID)}
}

func (o *oracle) access(from, to int) Ports {
	egress, ingress := o.ends(from, to)
	return egress.open().Within(ingress.open())
}

func (o *oracle) verdict(from, to int, protocol u8proto.U8proto, port uint16) Verdict {
	egress, ingress := o.ends(from, to)
	return Verdict{o.decide(egress, protocol, port), o.decide(ingress, protocol, port)}
}

func (p Ports) has(protocol fmt.Stringer, port uint16) bool {
	return slices.ContainsFunc(p, func(r PortRange) bool { return r.Protocol == protocol.String() && r.First <= port && port <= r.Last })
}
