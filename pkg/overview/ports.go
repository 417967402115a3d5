package overview

import (
	"context"
	"fmt"
	"slices"

	"github.com/netreap/netreap/pkg/explain"
	"github.com/netreap/netreap/pkg/explain/ways"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/workload"
)

// CutCheck is a health check that its node cannot make.
type CutCheck struct {
	Workload string `json:"workload"`
	workload.CheckedPort
	// Denied says that the node has --allow-checks, so that a deny is the cause.
	Denied bool `json:"denied,omitempty"`
}

func (c CutCheck) String() string {
	if c.Port == 0 {
		return fmt.Sprintf("the check of service %q in %s, on a port that netreap cannot tell", c.Service, c.Workload)
	}
	return fmt.Sprintf("the check of service %q in %s, on port %d", c.Service, c.Workload, c.Port)
}

// Remedy says how to let it through.
func (c CutCheck) Remedy() string {
	switch {
	case c.Port == 0:
		return "let the entity host reach that port in a policy, or give the check a port with no variable in it"
	case c.Denied:
		return "take the entity host out of the ingressDeny that covers that port"
	}
	return "run netreap with --allow-checks, or let the entity host reach that port in a policy"
}

// cutChecks lists a workload's checks that fail if its host can reach only those ports.
func cutChecks(name string, places []ways.Place, open explain.Ports) (cut []CutCheck) {
	admitted := openToHost(places)
	for _, p := range places {
		if p.Audit || p.Node.Enforcement == report.EnforceNever {
			continue
		}
		for _, check := range p.Checks {
			one := CutCheck{name, check, check.Port != 0 && admitted.HasTCP(check.Port)}
			// open takes the strictest node's settings, so it cannot speak for one that is less strict.
			lessStrict := check.Port != 0 && !one.Denied && (p.Node.AllowChecks || p.Node.AllowLocalhost)
			if !lessStrict && len(explain.TCP(check.Port).Without(open)) > 0 && !slices.Contains(cut, one) {
				cut = append(cut, one)
			}
		}
	}
	return cut
}

// MappedService is a service that sends its callers to a mapped port, where the policies mean their labels to count.
type MappedService struct {
	Workload, Service string
	// Caller is a workload whose verdict there is not that of a direct connection. Cut says that it is dropped.
	Caller string
	Cut    bool
}

// PortFaults is what the policies do to the ports that jobs declare.
type PortFaults struct {
	Checks   []CutCheck
	Services []MappedService
}

// PortFaults finds the checks and the services on mapped ports that the policies get wrong.
// It reads every policy, unless no workload has either.
func (s Stores) PortFaults(ctx context.Context, cluster Cluster) (found PortFaults, err error) {
	layout, running := NewLayout(cluster.Fleet), cluster.Identities.Running
	declares := func(w Workload) bool {
		return slices.ContainsFunc(layout.byIdentity[w.Identity], func(p ways.Place) bool {
			return len(p.Checks) > 0 || slices.ContainsFunc(p.Mapped, func(m workload.MappedPort) bool { return len(m.Services) > 0 })
		})
	}
	if !slices.ContainsFunc(running, declares) {
		return found, nil
	}
	reach, err := newSurvey(running, layout)
	if err != nil {
		return found, err
	}
	if _, err := s.eachPolicy(ctx, func(one Policy) error { _, err := reach.add(one.Name, one.Rules); return err }); err != nil {
		return found, err
	}
	access, err := reach.Access(ctx, maxMapped+afterWorkloads)
	if err != nil {
		return found, err
	}
	names := distinctNames(running)
	for i, w := range running {
		if declares(w) {
			places := layout.Places(w)
			found.Checks = append(found.Checks, cutChecks(names[i], places, access.At(len(running)+atHost, i))...)
			found.Services = append(found.Services, mappedServices(access, names, i, places)...)
		}
	}
	return found, nil
}

// mappedServices compares, for callers on another node, each advertised port of a workload with a direct connection.
// Where its allocations have different ports on their nodes, the first stands for all.
func mappedServices(access *explain.Access, names []string, to int, places []ways.Place) (found []MappedService) {
	remote := len(names) + atRemoteNode
	spread := slices.ContainsFunc(places, func(p ways.Place) bool { return p.Node != places[0].Node })
	judged := map[string]bool{}
	for _, p := range places {
		for _, m := range p.Mapped {
			if len(m.Services) == 0 || judged[m.Label] {
				continue
			}
			judged[m.Label] = true
			cut, admitted, chosen := -1, -1, false
			admitsNodes := access.At(remote, to).HasTCP(m.To)
			for from := range names {
				if from == to && !spread {
					continue
				}
				direct, mapped := access.At(from, to).HasTCP(m.To), admitsNodes && access.At(from, remote).HasTCP(m.Port)
				if chosen = chosen || direct; direct && !mapped && cut < 0 {
					cut = from
				} else if mapped && !direct && admitted < 0 {
					admitted = from
				}
			}
			for _, service := range m.Services {
				if cut >= 0 {
					found = append(found, MappedService{names[to], service, names[cut], true})
				} else if chosen && admitted >= 0 {
					found = append(found, MappedService{names[to], service, names[admitted], false})
				}
			}
		}
	}
	return found
}
