package endpoints

import (
	"maps"
	"slices"

	"github.com/cilium/cilium/pkg/identity"

	"github.com/netreap/netreap/cells/status"
	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/report"
)

// inUse names the identities of the agent's endpoints in the node's report. By that the leader
// tells an identity whose jobs are over from one whose claim the kvstore has lost.
//
// An identity is added at the next list of endpoints, so most short jobs cost the kvstore
// no write. It is taken out as soon as its last endpoint goes, as the agent's claim is.
type inUse struct {
	report *status.Report
	// byEndpoint is nil while the endpoints are not being followed. Only the watcher uses it.
	byEndpoint map[uint16]uint32
}

func newInUse(r *status.Report) *inUse { return &inUse{report: r} }

func (u *inUse) replace(endpoints []agent.Endpoint) {
	u.byEndpoint = map[uint16]uint32{}
	for _, e := range endpoints {
		if identity.NumericIdentity(e.Identity) >= identity.MinimalNumericIdentity && !e.Leaving() {
			u.byEndpoint[e.ID] = e.Identity
		}
	}
	u.publish()
}

func (u *inUse) release(endpoint uint16) {
	delete(u.byEndpoint, endpoint)
	u.publish()
}

// withdraw takes the list out of the report, so that the leader asks Nomad what runs here. An empty list would say that nothing does.
func (u *inUse) withdraw() {
	u.byEndpoint = nil
	u.publish()
}

func (u *inUse) publish() {
	var numbers []uint32
	if u.byEndpoint != nil {
		numbers = append([]uint32{}, slices.Compact(slices.Sorted(maps.Values(u.byEndpoint)))...)
	}
	if said, _, _ := u.report.Get(); !slices.Equal(said.Identities, numbers) || (said.Identities == nil) != (numbers == nil) {
		u.report.Update(func(n *report.Node) { n.Identities = numbers })
	}
}
