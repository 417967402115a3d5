package policy

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"github.com/cilium/cilium/pkg/identity"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/policy/readback"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/workload"
)

// reportNetwork publishes what `netreap explain` needs to know of this node besides the policies.
func (p *Policies) reportNetwork(settings agent.Settings, look readback.Look) {
	network := &report.Network{Settings: report.Settings{
		Audit: look.Mode.Audit, AllowLocalhost: settings.Network.AllowLocalhost, AllowChecks: p.Config.AllowChecks, HostFirewall: settings.HostFirewall,
		DualStack: settings.Network.DualStack, CIDRsMatchNodes: settings.CIDRsMatchNodes, Unusual: strings.Join(settings.Network.Unusual, " "),
	}}
	if look.Mode.Always {
		network.Enforcement = report.EnforceAlways
	} else if look.Mode.Never {
		network.Enforcement = report.EnforceNever
	}
	var isolation deliveredIsolation
	if guard, known, _ := p.maps.Get(); known {
		isolation, _, _ = guard.delivered.Get()
	}
	var all []report.Allocation
	notable := map[uint32]bool{}
	for _, e := range slices.SortedFunc(slices.Values(look.Endpoints), func(a, b agent.Endpoint) int { return cmp.Compare(a.ContainerID, b.ContainerID) }) {
		if !workload.IsAllocationID(e.ContainerID) || e.Leaving() || workload.Foreign(e.Labels) || identity.NumericIdentity(e.Identity) < identity.MinimalNumericIdentity {
			continue
		}
		allocation, read := p.Node.Known(e.ContainerID)
		a := report.Allocation{Identity: e.Identity, Exposure: allocation.Exposure(), Audit: e.Audit, Isolated: isolation.Has(e.Labels), Unread: !read}
		all, notable[e.Identity] = append(all, a), notable[e.Identity] || !a.Empty() || a.Audit != network.Audit || a.Isolated || a.Unread
	}
	for _, a := range all {
		if notable[a.Identity] {
			network.Allocations = append(network.Allocations, a)
		}
	}
	report.Fit(network.Allocations)
	if said, _, _ := p.Report.Get(); !reflect.DeepEqual(said.Network, network) {
		p.Report.Update(func(n *report.Node) { n.Network = network })
	}
}
