// Package local derives the instances of one node from its allocations and their checks. It does no I/O.
package local

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/service"
	"github.com/netreap/netreap/pkg/workload"
)

// mostRefused keeps a node's record small whatever its jobs declare.
const mostRefused = 20

// Instances are those of one node, by service.
type Instances map[service.Name][]service.Instance

// Network is what a node knows of an allocation's place on Cilium's network.
type Network struct {
	// Linked says that the allocation has its link to the node.
	Linked bool
	// Addresses are its endpoint's. There are none while the agent does not list that.
	Addresses []netip.Addr
	// Unlabelled says that the endpoint has no identity yet, so that it drops everything.
	Unlabelled bool
}

// Node is what instances are derived from.
type Node struct {
	Name string
	// Ranges hold the addresses of its workloads.
	Ranges      []netip.Prefix
	Allocations []nomad.Allocation
	// Networks and Checks are by allocation.
	Networks map[string]Network
	Checks   map[Checker]Results
	// Before is what was published last. It stands where something cannot be read now.
	Before Instances
	// Hidden are the allocations of Before that Nomad does not show, and does not say are gone.
	Hidden []string
}

// Derive returns the node's instances, and the service blocks that can have no name.
func Derive(node Node) (all Instances, refused []service.Problem) {
	all = Instances{}
	for _, a := range node.Allocations {
		if !MayServe(a) {
			continue
		}
		for _, block := range a.Services() {
			name, err := service.NewName(a.Namespace, block.Name)
			if err != nil {
				refused = append(refused, service.Problem{
					Kind: service.ProblemName, Subject: fmt.Sprintf("job %.200q in namespace %q", cmp.Or(a.Job.ParentID, a.Job.ID), a.Namespace),
					Cause: "a service of it has no name in DNS", Remedy: err.Error(),
				})
				continue
			}
			all[name] = append(all[name], node.instance(a, block, name))
		}
	}
	for name, before := range node.Before {
		for _, i := range before {
			if slices.Contains(node.Hidden, i.Allocation) {
				all[name] = append(all[name], i)
			}
		}
	}
	for name := range all {
		slices.SortFunc(all[name], service.Instance.Compare)
		all[name] = slices.Compact(all[name])
	}
	slices.SortFunc(refused, func(a, b service.Problem) int { return strings.Compare(a.Error(), b.Error()) })
	refused = slices.Compact(refused)
	return all, refused[:min(len(refused), mostRefused)]
}

// MayServe says whether an allocation has instances. Nomad calls one lost once its node is down.
func MayServe(a nomad.Allocation) bool {
	return !a.Ended() && a.ClientStatus != api.AllocClientStatusLost
}

func (n Node) instance(a nomad.Allocation, block workload.Service, name service.Name) service.Instance {
	i := service.Instance{Allocation: a.ID, Job: a.Job.ID, Group: a.TaskGroup, Node: n.Name, Spelling: block.Name}
	port, network := block.Port(a.Exposure().Mapped), n.Networks[a.ID]
	var before service.Instance
	for _, old := range n.Before[name] {
		// An allocation may have several blocks of one name.
		if old.Allocation == a.ID && (before.Allocation == "" || old.Port == port.To || old.Port == port.Port) {
			before = old
		}
	}
	var unusable string
	if i.Workload = n.onCilium(a); i.Workload {
		i.Port = port.To
		locate(&i, network, before)
	} else {
		unusable = advertise(&i, a, block, port)
	}
	var valid bool
	if i.ServicePort, valid = block.OwnPort(); !valid {
		unusable = "its meta netreap_port or netreap.port is no port from 1 to 65535"
	} else if i.Port == 0 && block.PortLabel != "" {
		unusable = cmp.Or(unusable, fmt.Sprintf("its port %.80q is none of its group's", block.PortLabel))
	} else if i.Port == 0 {
		i.ServicePort = 0
	}

	switch i.Health, i.Why = stateOfTasks(a, block); {
	case unusable != "":
		i.Health, i.Why = service.Unusable, unusable
	case i.Health != service.Healthy:
	case !i.Address.IsValid():
		i.Health, i.Why = service.Failing, "it has no network"
	case network.Unlabelled:
		i.Health, i.Why = service.Starting, "its endpoint has no identity yet"
	case len(block.Checks) > 0:
		i.Health, i.Why = n.stateOfChecks(a, block, before)
	}
	return i
}

func (n Node) onCilium(a nomad.Allocation) bool {
	network := n.Networks[a.ID]
	address, _ := netip.ParseAddr(a.NetworkStatus.Address)
	return network.Linked || len(network.Addresses) > 0 || a.Job.NetworkMode(a.TaskGroup) == "cni/cilium" ||
		a.Job.UsesCNI(a.TaskGroup) && slices.ContainsFunc(n.Ranges, func(r netip.Prefix) bool { return r.Contains(address) })
}

// locate gives an instance its endpoint's addresses. It never uses the address that Nomad has, which after a reboot may be another workload's.
func locate(i *service.Instance, network Network, before service.Instance) {
	switch {
	case !network.Linked:
	case len(network.Addresses) == 0:
		// A restarting agent lists its endpoints one by one.
		i.Address, i.Address6 = before.Address, before.Address6
	default:
		for _, address := range network.Addresses {
			if address.Is4() {
				i.Address = address
			} else {
				i.Address6 = address
			}
		}
	}
}

// advertise gives an instance outside Cilium's network the address that Nomad advertises, or says why that cannot be used.
func advertise(i *service.Instance, a nomad.Allocation, block workload.Service, port workload.MappedPort) (unusable string) {
	address := port.Address
	switch i.Port = port.Port; {
	case block.Address != "" && block.Address != "${attr.unique.network.ip-address}":
		var err error
		if address, err = netip.ParseAddr(block.Address); err != nil {
			return fmt.Sprintf("its address %.80q is no IP address", block.Address)
		}
		i.Port = cmp.Or(port.Port, port.To)
	case block.AdvertisesOwnAddress() && a.Job.UsesCNI(a.TaskGroup):
		address, _ = netip.ParseAddr(cmp.Or(a.NetworkStatus.Address, a.NetworkStatus.AddressIPv6)) // It has none until it runs.
		i.Port = port.To
	case port.Port == 0:
		// An address on Nomad's or Docker's bridge means another allocation on each node.
		return "it is not on Cilium's network and has no port of its node: give it a port block"
	}
	if address.IsValid() && !address.IsGlobalUnicast() {
		return fmt.Sprintf("its address %s cannot be reached from a workload", address)
	}
	i.Address = address.Unmap()
	return ""
}

// Retire is what becomes of the instances of a node whose operator is away: those that Nomad has told to stop, or that
// have ended, follow, and the others stay as they are. gone are the allocations that Nomad says do not exist.
func Retire(before Instances, allocations []nomad.Allocation, gone []string) Instances {
	after := Instances{}
	for name, instances := range before {
		for _, i := range instances {
			at := slices.IndexFunc(allocations, func(a nomad.Allocation) bool { return a.ID == i.Allocation })
			if slices.Contains(gone, i.Allocation) || at >= 0 && !MayServe(allocations[at]) {
				continue
			}
			if at >= 0 && !allocations[at].CanChange() {
				i.Health, i.Why = service.Stopping, toldToStop
			}
			after[name] = append(after[name], i)
		}
	}
	return after
}

// Unlisted names the allocations of some instances that are not among those listed.
func Unlisted(instances Instances, listed []nomad.Allocation) (ids []string) {
	for _, some := range instances {
		for _, i := range some {
			if !slices.ContainsFunc(listed, func(a nomad.Allocation) bool { return a.ID == i.Allocation }) {
				ids = append(ids, i.Allocation)
			}
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}
