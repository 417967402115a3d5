package diagnose

import (
	"context"
	"slices"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/service"
	"github.com/netreap/netreap/pkg/service/balancer"
	"github.com/netreap/netreap/pkg/store"
)

func (r *run) findServiceProblem(p service.Problem) {
	if f := (Finding{Check(p.Kind), p.Subject, p.Cause, p.Remedy}); !slices.Contains(r.Findings, f) {
		r.find(f.Check, f.Subject, f.Problem, f.Fix)
	}
}

// checkOwnServices finds this node's problems with services, and needs no kvstore. It words
// each as the kvstore's copy does, so that checkServices does not list it a second time.
func (r *run) checkOwnServices() {
	_, problems := balancer.CheckAgent(r.settings)
	for _, p := range slices.Concat(problems, r.OwnServiceProblems) {
		r.findServiceProblem(p.On(r.settings.NodeName))
	}
}

func (r *run) checkServiceRights(ctx context.Context, s store.Store, cluster keys.Cluster) {
	k := service.Keys(cluster)
	r.mayRead(ctx, s, k.All(), "no service's name resolves")
	for _, folder := range []string{k.AllInstances(), k.Resolvers(), k.Nodes()} {
		r.mayWrite(ctx, s, folder, "instances of services are not published")
	}
	if r.Campaigns {
		r.mayWrite(ctx, s, k.Addresses(), "new services get no address")
	}
}

func (r *run) checkServices(ctx context.Context, stores overview.Stores, cluster overview.Cluster) {
	state, err := service.Read(ctx, stores.KV, service.Keys(stores.Cluster))
	if err != nil {
		r.skip("the services", err)
		return
	}
	for _, p := range state.Problems() {
		r.findServiceProblem(p)
	}
	for _, node := range cluster.Reports {
		if _, running := state.Running[node.Name]; !running && !node.Labelling.Services && node.Network != nil {
			r.find(Check(service.ProblemNode), "node "+node.Name,
				"its operator runs without --services, so its workloads neither call nor are called by name, and toServices does not select them", "give every operator --services")
		}
	}
}
