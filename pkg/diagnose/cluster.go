package diagnose

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/netreap/netreap/pkg/ipam"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/report"
)

// identitiesFull is the percentage of a cluster's identities at which they are running out.
const identitiesFull = 80

func (r *run) checkCluster(ctx context.Context, stores overview.Stores) {
	r.checkClusterNames(ctx, stores)
	if ranges, err := ipam.Read(ctx, stores.KV, stores.Cluster); err != nil {
		r.skip("the address ranges", err)
	} else {
		for _, overlap := range ranges.Overlaps() {
			r.find(RangesOverlap, "address ranges", overlap, "start each agent with the --ipv4-range that `netreap ipam claim` prints on its node")
		}
	}
	cluster, err := stores.ReadWithoutRules(ctx)
	if err != nil {
		r.skip("the nodes, policies and identities", err)
		return
	}
	r.checkNodes(cluster)
	r.checkFlows(cluster.Reports)
	r.checkIdentities(cluster.Identities)
	r.checkPorts(ctx, stores, cluster)
	if r.Services || slices.ContainsFunc(cluster.Reports, func(node report.Node) bool { return node.Labelling.Services }) {
		r.checkServices(ctx, stores, cluster)
	}
	const fixRefused = "correct it, or use `netreap policy rollback`"
	for _, p := range cluster.Policies {
		if p.Fault != "" && len(p.Refusals) == 0 {
			r.find(PolicyRefused, "policy "+p.Name, p.Fault, fixRefused)
		}
		for _, refusal := range p.Refusals {
			r.find(PolicyRefused, "policy "+p.Name, fmt.Sprintf("%s; on %s, enforcing %s", refusal.Reason, overview.Some(refusal.Nodes), refusal.Enforcing), fixRefused)
		}
		if p.Idle {
			r.find(PolicySelectsNone, "policy "+p.Name, "it selects no running workload and no node, so it protects nothing",
				"compare the selector with `netreap labels`; if its job is gone for good, delete it")
		}
	}
}

func (r *run) checkNodes(cluster overview.Cluster) {
	const fixSilent = "see `nomad job status netreap`, and the operator's log there; `nomad job eval netreap` replaces one that has failed"
	absent := cluster.Silent
	reports := func(node report.Node) bool { return node.Name == r.settings.NodeName }
	if local := r.settings.NodeName; local != "" && !slices.ContainsFunc(cluster.Reports, reports) && !slices.Contains(slices.Concat(absent, cluster.Drained), local) {
		absent = append(absent, local)
	}
	if cluster.StoreFull != "" {
		// No operator can report or lead in a full store. checkRoom has found the cause, so its effects are left out.
		absent, cluster.Leader = nil, cmp.Or(cluster.Leader, &report.Leader{})
	}
	for _, name := range absent {
		r.find(OperatorNotRunning, "node "+name, "no operator reports from it, so it gets no new labels or policies, and nobody notices an allocation there that has lost its network", fixSilent+"; a node that is gone for good is removed in time")
	}
	var holds []report.Hold
	if cluster.Leader == nil {
		r.find(NoLeader, "cluster "+cluster.Name, "no operator leads it, so there is no heartbeat and no housekeeping", "run at least one operator with --role all or --role cluster")
	} else {
		holds = slices.Clone(cluster.Leader.Holds)
	}
	for _, node := range cluster.Reports {
		if node.Name != r.Own.Name {
			r.findFaults(node)
		}
		if err := node.DeliveryError(); err != "" {
			r.find(NodeNotUpToDate, "node "+node.Name, err, "run `netreap doctor` there")
		}
		holds = append(holds, node.Holds...)
	}
	seen := map[string]bool{}
	for _, hold := range holds {
		if !seen[hold.ID] {
			r.find(RemovalsHeld, "hold "+hold.ID, "a guard holds the removal of "+hold.String(),
				"look with `netreap confirm --dry-run`; then put them back, or release it with `netreap confirm`")
		}
		seen[hold.ID] = true
	}
}

func (r *run) checkIdentities(use overview.Identities) {
	if use.Allocated*100 < use.Capacity*identitiesFull {
		return
	}
	fix := "check that the leader's housekeeping runs, and use --share-run-identity if periodic or dispatched jobs are many"
	if len(use.CostlyMeta) > 0 {
		costliest := use.CostlyMeta[0]
		fix = fmt.Sprintf("the meta key %q costs %d of them: leave it out with --labels 'nomad:!%[1]s'", costliest.Key, costliest.Extra)
	}
	r.find(IdentitiesLow, "identities", fmt.Sprintf("%d of %d are taken, and when none is left new workloads get no network", use.Allocated, use.Capacity), fix)
}

// checkClusterNames finds nodes of this Nomad that report under another Cilium cluster name.
// Other Nomads may share the kvstore, so it asks Nomad whether it knows one node of each name.
func (r *run) checkClusterNames(ctx context.Context, stores overview.Stores) {
	all := path.Dir(path.Clean(stores.Cluster.Reports())) + "/"
	entries, _, err := stores.KV.List(ctx, all)
	if err != nil {
		r.skip("the other nodes' cluster names", err)
		return
	}
	asked := map[string]bool{string(stores.Cluster): true}
	for _, entry := range entries {
		var node report.Node
		name, _, _ := strings.Cut(strings.TrimPrefix(entry.Key, all), "/")
		if asked[name] || json.Unmarshal(entry.Value, &node) != nil || node.NomadID == "" {
			continue
		}
		if asked[name] = true; r.Nomad.CheckNode(ctx, node.NomadID) == nil {
			r.find(ClusterName, "node "+node.Name, fmt.Sprintf("it is in the same Nomad, but in the Cilium cluster %q and not %q, so their allocations cannot reach each other", name, string(stores.Cluster)),
				"give every agent the same --cluster-name, and no operator another")
		}
	}
}
