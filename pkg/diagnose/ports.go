package diagnose

import (
	"context"
	"fmt"
	"slices"

	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/report"
)

// checkPorts finds the health checks and the services that the policies do not treat as their jobs' authors expect.
func (r *run) checkPorts(ctx context.Context, stores overview.Stores, cluster overview.Cluster) {
	found, err := stores.PortFaults(ctx, cluster)
	if err != nil {
		r.skip("the health checks and mapped ports", err)
	}
	for _, check := range found.Checks {
		r.find(CheckCut, check.String(), "the policies keep its node from that port, so the check fails, and so does a deployment", check.Remedy())
	}
	// If every node has --services, callers use names and not the advertised port, so a drop there does no harm.
	// A caller that is wrongly let in there is still a finding.
	byName := !slices.ContainsFunc(cluster.Reports, func(node report.Node) bool { return !node.Labelling.Services })
	for _, s := range slices.Compact(found.Services) {
		effect := "is let in there, although no rule allows it by its labels"
		if s.Cut && byName {
			continue
		} else if s.Cut {
			effect = "is dropped there, although the policies allow it by its labels"
		}
		r.find(MappedService, fmt.Sprintf("service %q in %s", s.Service, s.Workload),
			fmt.Sprintf("it advertises a mapped port, where policies see nodes in place of workloads: from another node, %s %s", s.Caller, effect),
			`give the service address_mode = "alloc", so that callers who ask Nomad or Consul use the allocation's own address`)
	}
}
