package balancer

import (
	"fmt"
	"path/filepath"
	"time"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/service"
)

// Flags are what an agent needs for services.
const Flags = "--lb-state-file=/var/lib/netreap/services/services.json --lb-state-file-interval=1ms"

// slowestInterval leaves a node time to load a service while a look-up waits.
const slowestInterval = 100 * time.Millisecond

// CheckAgent says whether an agent can balance services, and what is wrong with its settings.
// An agent that is slow to read its file is able to, but has a problem.
func CheckAgent(s agent.Settings) (able bool, problems []service.Problem) {
	p := service.Problem{Kind: service.ProblemAgent, Subject: "cilium-agent", Remedy: "start it with " + Flags + ", and share that directory with netreap"}
	switch {
	case s.Features.Minor < agent.FirstWithServices:
		p.Cause = fmt.Sprintf("Cilium %s takes no services, so its workloads can call none by name", s.Version)
		p.Remedy = fmt.Sprintf("upgrade it to 1.%d or later, and %s", agent.FirstWithServices, p.Remedy)
	case filepath.Ext(s.Balancer.File) != ".json" || !filepath.IsAbs(s.Balancer.File):
		p.Cause = "it has no --lb-state-file that is an absolute path and ends in .json, so its workloads can call no service by name"
	case !s.Network.Router.IsValid():
		p.Cause, p.Remedy = "it has no IPv4, which services need", "start it with --enable-ipv4"
	case s.Balancer.Interval > slowestInterval:
		able, p.Cause = true, fmt.Sprintf("it reads its services only after %s without a change, so look-ups are slow, and stopped instances get connections", s.Balancer.Interval)
	default:
		return true, nil
	}
	return able, []service.Problem{p}
}
