package self

import (
	"context"
	"time"

	"github.com/cilium/hive/cell"
	"github.com/cilium/hive/job"
	"github.com/cilium/statedb"
	"github.com/cilium/statedb/reconciler"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/netreap/netreap/cells/agent"
	"github.com/netreap/netreap/cells/endpoints"
	"github.com/netreap/netreap/cells/health"
	"github.com/netreap/netreap/cells/leader"
	"github.com/netreap/netreap/cells/nomad"
	"github.com/netreap/netreap/cells/policy"
	"github.com/netreap/netreap/cells/role"
	"github.com/netreap/netreap/cells/status"
	"github.com/netreap/netreap/pkg/latest"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/pause"
)

// shortestGap bounds the cost of following a burst of endpoints, and the precision of LabelDelay.
const shortestGap = 10 * time.Millisecond

type params struct {
	cell.In

	Role      role.Role
	Agent     *agent.Agent
	Board     *health.Board
	Report    *status.Report
	Policies  *policy.Policies
	Node      *nomad.Node
	Election  *leader.Election
	DB        *statedb.DB
	Endpoints statedb.Table[*endpoints.Endpoint]
}

// Self answers from memory, with no request to any dependency.
type Self struct {
	// LabelDelay is how long endpoints waited for their labels.
	LabelDelay prometheus.Histogram

	in      params
	waiting latest.Value[map[uint16]time.Time]
}

func newSelf(in params, jobs job.Group) *Self {
	s := &Self{in: in, LabelDelay: prometheus.NewHistogram(prometheus.HistogramOpts{
		Name:    "netreap_label_delay_seconds",
		Help:    "The time from seeing an endpoint until it is known to have its labels.",
		Buckets: []float64{.025, .1, .25, .5, 1, 2.5, 10, 60},
	})}
	if in.Role.Node {
		jobs.Add(job.OneShot("time-labels", s.timeLabels))
	}
	return s
}

// timeLabels measures how long each endpoint waits for its labels. The reconciler's own time would not do, since each retry resets it.
func (s *Self) timeLabels(ctx context.Context, _ cell.Health) error {
	var known map[string]bool
	for pause.For(ctx, shortestGap) {
		before, _, _ := s.waiting.Get()
		waiting, present := map[uint16]time.Time{}, map[string]bool{}
		rows, changed := s.in.Endpoints.AllWatch(s.in.DB.ReadTxn())
		for row := range rows {
			present[row.ContainerID] = true
			switch since, waited := before[row.ID]; {
			case row.Status.Kind == reconciler.StatusKindDone:
				if waited {
					s.LabelDelay.Observe(row.Status.UpdatedAt.Sub(since).Seconds())
				} else if !known[row.ContainerID] {
					// It was created with its labels, or got them between two looks.
					s.LabelDelay.Observe(0)
				}
			case waited:
				waiting[row.ID] = since
			default:
				waiting[row.ID] = row.Status.UpdatedAt
			}
		}
		s.waiting.Set(waiting)
		known = present
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return nil
}

// Awaited names what keeps a node from giving labels, or --role cluster from taking
// part in the election. The operator is ready when that is empty and it has no fault.
func (s *Self) Awaited() string {
	if !s.in.Role.Node {
		if !s.in.Election.Campaigning() {
			return "the kvstore"
		}
		return ""
	}
	run, found, _ := s.in.Agent.Get()
	_, identified, _ := s.in.Node.ID.Get()
	switch {
	case s.in.Agent.OtherOwner() != nil:
		return "another operator, which owns this node, to end"
	case !found || !s.in.Agent.Live(run.ID):
		return "the agent"
	case !s.in.Policies.Ready():
		return "the agent to confirm a full set of policies"
	case !identified:
		return "Nomad to name this node"
	}
	return ""
}

// Status describes this node. It leaves out the policies' names and the cluster's leader, since those are not in memory.
func (s *Self) Status() overview.Node {
	run, _, _ := s.in.Agent.Get()
	node := overview.Node{Report: s.in.Report.Current(), Cluster: run.ClusterName, Awaited: s.Awaited(), Endpoints: []overview.Endpoint{}}
	if term, leading := s.in.Election.Leading(); leading {
		node.Leading = &term
	}
	for _, part := range s.in.Board.Statuses() {
		node.Health = append(node.Health, overview.Health(part))
	}
	waiting, _, _ := s.waiting.Get()
	for row := range s.in.Endpoints.All(s.in.DB.ReadTxn()) {
		e := overview.Endpoint{ID: row.ID, Allocation: row.ContainerID, WaitingSince: waiting[row.ID], Error: row.Status.GetError()}
		e.Observe(row.Endpoint)
		if allocation, known := s.in.Node.Known(row.ContainerID); known {
			e.Name = overview.Name{Namespace: allocation.Namespace, Job: allocation.Job.ID, Group: allocation.TaskGroup}
		}
		node.Endpoints = append(node.Endpoints, e)
	}
	return node
}
