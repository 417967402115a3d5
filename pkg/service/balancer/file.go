// Package balancer writes the file from which the agent takes its services, and checks that the agent has them.
package balancer

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"slices"

	corev1 "github.com/cilium/cilium/pkg/k8s/slim/k8s/api/core/v1"
	discoveryv1 "github.com/cilium/cilium/pkg/k8s/slim/k8s/api/discovery/v1"
	metav1 "github.com/cilium/cilium/pkg/k8s/slim/k8s/apis/meta/v1"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/grant"
	"github.com/netreap/netreap/pkg/service"
)

const (
	dnsPort = 53
	// ownNamespace holds the services for the name servers, which come first in every file. No namespace of Nomad's has an underscore.
	ownNamespace = "_netreap"
)

var protocols = []corev1.Protocol{corev1.ProtocolTCP, corev1.ProtocolUDP}

// Content is what a node holds. It is in the file too, under a key that the agent ignores, so that an operator starts where the last one stopped.
type Content struct {
	Services []service.Service `json:"services"`
	// Resolvers and Standbys are where the first and the second of a task's name servers lead.
	Resolvers []netip.AddrPort `json:"resolvers"`
	Standbys  []netip.AddrPort `json:"standbys"`
}

type file struct {
	Services  []corev1.Service            `json:"services"`
	Endpoints []discoveryv1.EndpointSlice `json:"endpoints"`
	Netreap   *Content                    `json:"netreap"`
}

// port is one port of one address. Each is a service of its own to the agent.
type port struct {
	namespace, name string
	address         netip.AddrPort
	// backends says of each whether it gets new connections.
	backends map[netip.AddrPort]bool
}

func (c Content) ports() []port {
	all := []port{
		{ownNamespace, "dns", netip.AddrPortFrom(netip.MustParseAddr(grant.Resolver), dnsPort), map[netip.AddrPort]bool{}},
		{ownNamespace, "dns-standby", netip.AddrPortFrom(netip.MustParseAddr(grant.Standby), dnsPort), map[netip.AddrPort]bool{}},
	}
	for i, servers := range [][]netip.AddrPort{c.Resolvers, c.Standbys} {
		for _, server := range servers {
			all[i].backends[server] = true
		}
	}
	for _, s := range c.Services {
		all = append(all, portsOf(s)...)
	}
	return all
}

func portsOf(s service.Service) (all []port) {
	for _, number := range s.Ports {
		p := port{s.Namespace, fmt.Sprintf("%s:%d", s.Service, number), netip.AddrPortFrom(s.Address, number), map[netip.AddrPort]bool{}}
		for _, i := range s.Instances {
			if i.FrontPort() == number && i.Address.Is4() && i.Health != service.Unusable {
				// An address that has passed to a new allocation may still be listed for the old one.
				p.backends[i.Target()] = p.backends[i.Target()] || i.Health == service.Healthy
			}
		}
		all = append(all, p)
	}
	return all
}

// Encode gives the file. The same content gives the same bytes.
func (c Content) Encode() []byte {
	f := file{Netreap: &c}
	for _, p := range c.ports() {
		spec := corev1.ServiceSpec{Type: corev1.ServiceTypeClusterIP, ClusterIP: p.address.Addr().String()}
		for _, protocol := range protocols {
			spec.Ports = append(spec.Ports, corev1.ServicePort{Protocol: protocol, Port: int32(p.address.Port())})
		}
		f.Services = append(f.Services, corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: p.namespace, Name: p.name}, Spec: spec})
		f.Endpoints = append(f.Endpoints, p.slices()...)
	}
	text, _ := json.Marshal(f) // It holds only types that always encode.
	return text
}

// slices has one EndpointSlice for each port that the backends listen on.
func (p port) slices() (all []discoveryv1.EndpointSlice) {
	byPort := map[uint16][]discoveryv1.Endpoint{}
	for _, backend := range slices.SortedFunc(maps.Keys(p.backends), netip.AddrPort.Compare) {
		// A terminating backend keeps its connections. If it were marked serving too, it would get new ones whenever no backend is ready.
		ready := p.backends[backend]
		byPort[backend.Port()] = append(byPort[backend.Port()], discoveryv1.Endpoint{
			Addresses:  []string{backend.Addr().String()},
			Conditions: discoveryv1.EndpointConditions{Ready: &ready, Serving: &ready, Terminating: new(!ready)},
		})
	}
	for _, number := range slices.Sorted(maps.Keys(byPort)) {
		slice := discoveryv1.EndpointSlice{AddressType: discoveryv1.AddressTypeIPv4, Endpoints: byPort[number], ObjectMeta: metav1.ObjectMeta{
			Namespace: p.namespace, Name: fmt.Sprintf("%s:%d", p.name, number), Labels: map[string]string{discoveryv1.LabelServiceName: p.name},
		}}
		for _, protocol := range protocols {
			slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Protocol: &protocol, Port: new(int32(number))})
		}
		all = append(all, slice)
	}
	return all
}

// ErrForeign is a file with services that netreap did not write.
var ErrForeign = errors.New("it holds services that are not netreap's")

// Load reads the file. If that is absent, empty or half written, it holds no services, as the agent also sees it.
func Load(path string) (Content, error) {
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Content{}, err
	}
	var f file
	switch torn := json.Unmarshal(text, &f) != nil; {
	case !torn && f.Netreap != nil:
		return *f.Netreap, nil
	case len(f.Services) > 0, torn && bytes.Contains(text, []byte("metadata")) && !bytes.Contains(text, []byte(ownNamespace)):
		return Content{}, ErrForeign
	}
	return Content{}, nil
}

// Datapath is what the agent says that it balances.
type Datapath map[agent.Frontend][]netip.AddrPort

// Serves says whether the service's address answers on each of its ports.
func (d Datapath) Serves(s service.Service) bool {
	return d.lacks(portsOf(s), false) == ""
}

// Differs describes one way in which the datapath does not have the content, or is empty.
func (d Datapath) Differs(c Content) string { return d.lacks(c.ports(), true) }

func (d Datapath) lacks(ports []port, exactly bool) string {
	for _, p := range ports {
		active := slices.DeleteFunc(slices.SortedFunc(maps.Keys(p.backends), netip.AddrPort.Compare), func(b netip.AddrPort) bool { return !p.backends[b] })
		for _, protocol := range protocols {
			have, found := d[agent.Frontend{Address: p.address, Protocol: string(protocol)}]
			if !found {
				return fmt.Sprintf("it does not balance %s/%s", p.namespace, p.name)
			}
			if exactly && !slices.Equal(have, active) {
				return fmt.Sprintf("it has other instances for %s/%s", p.namespace, p.name)
			}
		}
	}
	return ""
}
