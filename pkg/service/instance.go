package service

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// Health says whether an instance gets new connections. Whatever it is, an instance keeps those that it has.
type Health string

// Only a Healthy instance gets new connections.
const (
	Healthy  Health = "healthy"
	Starting Health = "starting"
	Failing  Health = "failing"
	Stopping Health = "stopping"
	// Unusable is one that no connection could reach as its job declares it.
	Unusable Health = "unusable"
)

// Instance is one service block of one allocation.
type Instance struct {
	Allocation string `json:"allocation"`
	Job        string `json:"job"`
	Group      string `json:"group"`
	Node       string `json:"node"`
	// Spelling is the service's name as Nomad has it.
	Spelling string `json:"spelling"`
	// Address is unset until it has one. Address6 is the IPv6 address of one that has both kinds.
	Address  netip.Addr `json:"address,omitzero"`
	Address6 netip.Addr `json:"address6,omitzero"`
	// Port is the one at Address. ServicePort is netreap.port, if that is set.
	Port        uint16 `json:"port,omitempty"`
	ServicePort uint16 `json:"servicePort,omitempty"`
	// Workload says that it is on Cilium's network, so that policies know it by its labels.
	Workload bool   `json:"workload,omitempty"`
	Health   Health `json:"health"`
	// Why explains Health. It must hold nothing that keeps changing, since each change is a write to the kvstore.
	Why string `json:"why"`
}

// Target is where its connections go.
func (i Instance) Target() netip.AddrPort { return netip.AddrPortFrom(i.Address, i.Port) }

// FrontPort is the port of the service's address that leads to it, or 0.
func (i Instance) FrontPort() uint16 { return cmp.Or(i.ServicePort, i.Port) }

// Compare gives instances a fixed order.
func (i Instance) Compare(o Instance) int {
	return cmp.Or(strings.Compare(i.Node, o.Node), strings.Compare(i.Allocation, o.Allocation), strings.Compare(i.Spelling, o.Spelling),
		cmp.Compare(i.Port, o.Port), cmp.Compare(i.ServicePort, o.ServicePort))
}

// Service is a name with all that belongs to it.
type Service struct {
	Name
	// Address is unset until the leader has chosen it.
	Address netip.Addr `json:"address,omitzero"`
	// Ports are those on which Address answers, sorted.
	Ports     []uint16   `json:"ports"`
	Instances []Instance `json:"instances"`
}

// Assemble puts a service together from the instances of all nodes. With no usable instance it keeps
// lastPorts, so that a connection is refused at once and does not time out.
func Assemble(name Name, address netip.Addr, lastPorts []uint16, instances []Instance) Service {
	s := Service{Name: name, Address: address, Ports: []uint16{}, Instances: append([]Instance{}, instances...)}
	slices.SortFunc(s.Instances, Instance.Compare)
	// To Nomad "Web" and "web" are two services, so their instances must not be mixed. The greatest spelling wins, which favours lower case.
	var spelling string
	for _, i := range s.Instances {
		spelling = max(spelling, i.Spelling)
	}
	for at, i := range s.Instances {
		if i.Spelling != spelling {
			s.Instances[at].Health, s.Instances[at].Why = Unusable, fmt.Sprintf("DNS cannot tell its name %q from %q: rename one", i.Spelling, spelling)
		} else if i.FrontPort() != 0 && i.Health != Unusable {
			s.Ports = append(s.Ports, i.FrontPort())
		}
	}
	if !slices.ContainsFunc(s.Instances, func(i Instance) bool { return i.Health != Unusable }) {
		s.Ports = append(s.Ports, lastPorts...)
	}
	slices.Sort(s.Ports)
	s.Ports = slices.Compact(s.Ports)
	return s
}

// Healthy lists the instances that get new connections.
func (s Service) Healthy() []Instance {
	return slices.DeleteFunc(slices.Clone(s.Instances), func(i Instance) bool { return i.Health != Healthy })
}
