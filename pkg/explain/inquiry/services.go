package inquiry

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/netreap/netreap/pkg/explain"
	"github.com/netreap/netreap/pkg/explain/ways"
	"github.com/netreap/netreap/pkg/overview"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/service"
	"github.com/netreap/netreap/pkg/workload"
)

// takeService notes that the destination is a service: by its full name, or by a plain one in the source's namespace.
func (s *side) takeService(from *side) {
	var source Party
	if namespace, _, isJob := strings.Cut(from.name, "/"); isJob {
		source.Labels = workload.LabelsOfName(namespace)
	}
	s.service = s.asService(source)
}

// asService returns the service that the side's name means to that caller, or nil.
func (s *side) asService(caller Party) *service.Name {
	name, ok := service.ParseName(s.name)
	if namespace := overview.NewWorkload(caller.Labels).Namespace; !ok && namespace != "" && !strings.Contains(s.name, ".") {
		name, ok = service.ParseName(s.name + "." + namespace + "." + service.Domain)
	}
	if !ok {
		return nil
	}
	return &name
}

// refuseServiceAddress keeps a service's address from being judged as one outside the cluster.
func (c *Scene) refuseServiceAddress(ctx context.Context, to *side) error {
	address, _ := netip.ParseAddr(to.name)
	if !address.IsValid() || to.isSample || c.stores == nil || !slices.ContainsFunc(c.Fleet.Reports, func(n report.Node) bool { return n.Labelling.Services }) {
		return nil
	}
	state, err := service.Read(ctx, c.stores.KV, service.Keys(c.stores.Cluster))
	if err != nil {
		return fmt.Errorf("cannot tell whether %s is the address of a service: %w", address, err)
	}
	for name, record := range state.Addresses {
		if record.Value.Address == address.Unmap() {
			return overview.BadQuestion(fmt.Errorf("%s is the address of a service, which works only on the nodes that have looked it up: give --to %s", address, name))
		}
	}
	return nil
}

// instancesOf follows a port of a service to its instances, whatever their health. With no port, the service must have just one.
func (c *Scene) instancesOf(ctx context.Context, to *side, q *question) (targets []target, err error) {
	if q.via == ways.Mapped || q.protocol != "tcp" && q.protocol != "udp" || q.label != "" {
		return nil, overview.BadQuestion(fmt.Errorf("%s %s: a service leads straight to its instances, over TCP and UDP, from a port that has a number", to.flag, to.service))
	}
	found, known, err := c.service(ctx, *to.service)
	switch {
	case err != nil:
		return nil, err
	case !known && (c.stores != nil || c.OnlyKnown || len(c.Jobs) > 0 || to.name != to.service.String()):
		return nil, overview.BadQuestion(fmt.Errorf("%s %q: there is no service %s; for a job, give NS/JOB, such as %s/%s", to.flag, to.name, to.service, to.service.Namespace, to.service.Service))
	case !known && q.port != 0:
		c.Warn(fmt.Sprintf("no --job describes %s, so it has only the labels in its name, and listens on --port", to.service))
		labels := []string{workload.SourceNetreap + ":" + workload.KeyNamespace + "=" + to.service.Namespace, workload.ServiceLabel(to.service.Service)}
		return []target{{c.workload(to.service.String(), overview.Workload{Labels: labels}), question{port: q.port, protocol: q.protocol, via: ways.Direct}}}, nil
	case known && len(found.Instances) == 0:
		return nil, fmt.Errorf("%s has no instance, so callers are refused whatever the policies say", to.service)
	case q.port == 0 && len(found.Ports) != 1:
		return nil, overview.BadQuestion(fmt.Errorf("give %sport: %s has the ports %v", strings.TrimSuffix(to.flag, "to"), to.service, found.Ports))
	}
	if q.port == 0 {
		q.port = found.Ports[0]
	}
	for _, i := range found.Instances {
		if len(found.Ports) == 0 {
			// Its name leads to the instances' own addresses.
			i.Port = q.port
		}
		if i.FrontPort() != q.port || i.Health == service.Unusable {
			continue
		}
		for _, p := range c.partiesOf(i, found.Name) {
			p.Name = fmt.Sprintf("%s (%s)", found.Name, p.Name)
			// A rule that names a dynamic port by its label opens it only where an allocation has it.
			has := func(place ways.Place) bool {
				return slices.ContainsFunc(place.Mapped, func(m workload.MappedPort) bool { return m.To == i.Port })
			}
			if slices.ContainsFunc(p.end.Places, has) {
				p.end.Places = slices.DeleteFunc(slices.Clone(p.end.Places), func(place ways.Place) bool { return !has(place) && len(place.Mapped) > 0 })
			}
			if !slices.ContainsFunc(targets, func(t target) bool { return t.Name == p.Name && t.port == i.Port }) {
				targets = append(targets, target{p, question{port: i.Port, protocol: q.protocol, via: ways.Direct}})
			}
		}
	}
	if len(targets) == 0 {
		return nil, overview.BadQuestion(fmt.Errorf("no instance of %s is behind its port %d, and it has the ports %v: see `netreap service list`", found.Name, q.port, found.Ports))
	}
	if c.stores != nil && len(found.Healthy()) == 0 {
		c.Warn(fmt.Sprintf("no instance of %s is healthy, so callers are refused whatever the policies say", found.Name))
	}
	return targets, nil
}

// service takes the instances that the given jobs would have, or else those that run.
func (c *Scene) service(ctx context.Context, name service.Name) (found service.Service, known bool, err error) {
	var planned []service.Instance
	for _, job := range c.Jobs {
		for _, group := range job.TaskGroups {
			for _, block := range job.Services(group.Name, workload.Placement{}) {
				if own, _ := service.NewName(job.Namespace, block.Name); own != name {
					continue
				}
				i := service.Instance{Job: job.ID, Group: group.Name, Workload: true, Health: service.Healthy, Port: block.Port(job.Exposure(group.Name, nil).Mapped).To}
				if block.PortLabel != "" {
					i.ServicePort, _ = block.OwnPort()
				}
				if !job.UsesCNI(group.Name) || i.Port == 0 && block.PortLabel != "" {
					return found, false, fmt.Errorf("no answer for %s until job %q runs: Nomad chooses its address or port", name, job.ID)
				}
				planned = append(planned, i)
			}
		}
	}
	if c.stores != nil {
		state, err := service.Read(ctx, c.stores.KV, service.Keys(c.stores.Cluster))
		if err != nil {
			return found, false, err
		}
		c.noteDNSPort(state)
		found, known = state.Service(name)
	}
	if len(planned) > 0 {
		return service.Assemble(name, found.Address, nil, planned), true, nil
	}
	return found, known, nil
}

func (c *Scene) noteDNSPort(state *service.State) {
	for _, resolver := range state.Resolvers {
		c.dnsPort = resolver.Value.Address.Port()
	}
}

// partiesOf is what policies take an instance for. One outside Cilium's network is a node, or an address.
func (c *Scene) partiesOf(i service.Instance, name service.Name) []Party {
	if !i.Workload {
		if node, found := c.node(i.Address.String()); found {
			return []Party{node}
		}
		return []Party{{Name: i.Address.String(), Address: i.Address, end: ways.Party{Address: i.Address}}}
	}
	known := c.Running
	if i.Allocation == "" {
		known = c.Planned
	}
	// While a group's services change, it has identities with and without this one.
	known = slices.DeleteFunc(slices.Clone(known), func(w overview.Workload) bool { return !slices.Contains(w.Labels, workload.ServiceLabel(name.Service)) })
	parties := c.named(known, name.Namespace+"/"+i.Job+"/"+i.Group)
	if parent, _, isRun := strings.Cut(i.Job, "/"); len(parties) == 0 && isRun {
		parties = c.named(known, name.Namespace+"/"+parent+"/"+i.Group)
	}
	return parties
}

// lookUp returns the denied DNS connection of a workload that the policies keep from every resolver, and nil for any other source.
func (c *Scene) lookUp(source Party) (denied *Connection, err error) {
	if len(source.Labels) == 0 || !(explain.Peer{Labels: source.Labels}).Governed() {
		return nil, nil
	}
	port := cmp.Or(c.dnsPort, 53)
	own, err := c.site.Between(source.end, ways.Party{Labels: []string{ways.LabelHost}}, port, "udp")
	if err != nil || ways.Sum(own) != ways.Denied {
		return nil, err
	}
	others, err := c.site.Between(source.end, ways.Party{Labels: []string{ways.LabelRemoteNode}}, port, "udp")
	if err == nil && ways.Sum(others) != ways.Denied {
		c.Warn(source.Name + " may not reach its own node's resolver, so its look-ups are slow, and need another node")
		return nil, nil
	}
	resolver := Party{Name: "its node's resolver", Labels: []string{ways.LabelHost}}
	return &Connection{From: source, To: resolver, Port: fmt.Sprint(port, "/udp"), Verdict: own[0].Verdict, Ways: own}, err
}
