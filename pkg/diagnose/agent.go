package diagnose

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/workload"
)

// checkAgent reads and checks the agent's settings, and says whether the agent answers.
func (r *run) checkAgent(ctx context.Context) bool {
	err := promptly(ctx, func(ctx context.Context) (err error) {
		r.settings, err = r.Agent.Settings(ctx)
		return err
	})
	switch socket := r.Agent.Socket(); {
	case errors.Is(err, fs.ErrNotExist):
		r.find(AgentUnreachable, socket, "there is no agent socket", "start cilium-agent, mount its run directory here, or set CILIUM_SOCK")
	case errors.Is(err, fs.ErrPermission):
		r.find(AgentUnreachable, socket, "this user may not open the agent's socket", "run as root, or as a member of the socket's group")
	case err != nil:
		r.find(AgentUnreachable, socket, err.Error(), "see cilium-agent's log: it has stopped, or is still starting")
	}
	if err != nil {
		return false
	}
	s := r.settings
	if minor := s.Features.Minor; minor < agent.OldestMinor || minor > agent.NewestMinor {
		r.find(AgentVersion, "cilium-agent", fmt.Sprintf("Cilium %s is not supported", s.Version),
			fmt.Sprintf("use Cilium 1.%d to 1.%d, or for a newer one a newer netreap", agent.OldestMinor, agent.NewestMinor))
	}
	if s.IdentityMode != "kvstore" || s.KVStore.Kind == "" {
		r.find(IdentityMode, "cilium-agent", fmt.Sprintf("its identity allocation mode is %q, which needs Kubernetes, so allocations get no identity", s.IdentityMode),
			"start it with --identity-allocation-mode=kvstore, --kvstore and --kvstore-opt")
	}
	if r.ClusterName != "" && r.ClusterName != s.ClusterName {
		r.find(ClusterName, "--cluster-name", fmt.Sprintf("it is %q, and the agent's is %q, so the operator looks after the wrong cluster", r.ClusterName, s.ClusterName),
			"leave --cluster-name out, so that it is the agent's")
	}
	return true
}

// checkEndpoints finds the allocations' endpoints that have waited for their labels throughout settleTime.
func (r *run) checkEndpoints(ctx context.Context) {
	var stuck []agent.Endpoint
	look := func() bool {
		endpoints, err := r.Agent.Endpoints(ctx)
		if err != nil {
			r.skip("endpoints", err)
		}
		stuck = slices.DeleteFunc(endpoints, func(e agent.Endpoint) bool {
			isNew := stuck != nil && !slices.ContainsFunc(stuck, func(before agent.Endpoint) bool { return before.ID == e.ID })
			return isNew || e.Leaving() || !workload.IsAllocationID(e.ContainerID) || !slices.Contains(e.Labels, workload.LabelInit)
		})
		return len(stuck) > 0
	}
	if !lasts(ctx, look) {
		return
	}
	for _, e := range stuck {
		r.find(EndpointInit, "allocation "+e.ContainerID, fmt.Sprintf("its endpoint %d stays in %s, so its traffic is dropped", e.ID, workload.LabelInit),
			"check that netreap runs on this node; `netreap status` says what it waits for")
	}
}
