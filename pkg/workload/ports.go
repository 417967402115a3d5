package workload

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// Network is a group's network block.
type Network struct {
	Mode                        string
	ReservedPorts, DynamicPorts []Port
}

// Port is a port block, or the port that Nomad chose for one.
type Port struct {
	Label string
	// Value is the port on the node, or 0 until Nomad has chosen it. To is the one in the allocation, if that differs.
	Value, To int
	HostIP    string
}

// Exposure is the ways into an allocation that its job declares. The JSON is part of a node's report.
type Exposure struct {
	Mapped []MappedPort  `json:"mapped,omitempty"`
	Checks []CheckedPort `json:"checks,omitempty"`
	// Bypass is as Job.Bypass has it.
	Bypass string `json:"bypass,omitempty"`
}

// MappedPort leads from a port of the node to a port of an allocation, for TCP and UDP.
type MappedPort struct {
	Label string `json:"label"`
	// Address and Port are the node's. They are unset until Nomad has chosen them, and so is To unless the job gives it.
	Address netip.Addr `json:"address,omitzero"`
	Port    uint16     `json:"port"`
	To      uint16     `json:"to"`
	// Services are those that send their callers this way.
	Services []string `json:"services,omitempty"`
}

// CheckedPort is a TCP port of an allocation to which its node connects for a health check.
type CheckedPort struct {
	Service string `json:"service"`
	// Port is 0 if it is not known.
	Port uint16 `json:"port"`
}

// Empty says that the job declares no way in.
func (e Exposure) Empty() bool { return len(e.Mapped)+len(e.Checks)+len(e.Bypass) == 0 }

// HasLabel says whether some port has that label, in any case.
func (e Exposure) HasLabel(label string) bool {
	_, has := e.Inside(label)
	return has
}

// Labelled is the index in Mapped of the port with that label, or else with that label in another case, or -1.
func (e Exposure) Labelled(label string) int {
	if at := slices.IndexFunc(e.Mapped, func(m MappedPort) bool { return m.Label == label }); at >= 0 {
		return at
	}
	return slices.IndexFunc(e.Mapped, func(m MappedPort) bool { return strings.EqualFold(m.Label, label) })
}

// The ports from which Nomad chooses by default.
const FirstDynamic, LastDynamic = 20000, 32000

// IsDynamic says whether Nomad may have chosen the port.
func IsDynamic(port uint16) bool { return port >= FirstDynamic && port <= LastDynamic }

// Inside is the port in the allocation that has a label. Until Nomad has chosen it, one from its range stands in.
func (e Exposure) Inside(label string) (port uint16, has bool) {
	at := e.Labelled(label)
	if at < 0 {
		return 0, false
	}
	return cmp.Or(e.Mapped[at].To, uint16(LastDynamic-1-at)), true
}

// NetworkMode is a group's, or empty.
func (j Job) NetworkMode(group string) string {
	if networks := j.group(group).Networks; len(networks) > 0 {
		return networks[0].Mode
	}
	return ""
}

// UsesCNI says whether a group is in a network mode such as cni/cilium.
func (j Job) UsesCNI(group string) bool { return strings.HasPrefix(j.NetworkMode(group), "cni/") }

// DeclaresPorts says whether a group has port or service blocks. An update in place can change what those expose.
func (j Job) DeclaresPorts(group string) bool {
	g := j.group(group)
	return len(g.ports())+len(j.services(g)) > 0
}

func (g Group) ports() (ports []Port) {
	for _, network := range g.Networks {
		ports = slices.Concat(ports, network.ReservedPorts, network.DynamicPorts)
	}
	return ports
}

// Exposure reads a group's ports, services and checks. chosen are the ports of one of its allocations, or nil.
func (j Job) Exposure(group string, chosen []Port) (e Exposure) {
	g := j.group(group)
	if e.Bypass = j.Bypass(group); chosen == nil {
		chosen = g.ports()
	}
	for _, port := range chosen {
		address, _ := netip.ParseAddr(port.HostIP)
		inside := port.Value
		if port.To > 0 {
			inside = port.To
		}
		e.Mapped = append(e.Mapped, MappedPort{Label: port.Label, Address: address, Port: portNumber(port.Value), To: portNumber(inside)})
	}
	mapped := func(label string) int {
		return slices.IndexFunc(e.Mapped, func(m MappedPort) bool { return m.Label == label })
	}
	for _, service := range j.services(g) {
		if at := mapped(service.PortLabel); at >= 0 && !ownAddress(service.AddressMode) && !slices.Contains(e.Mapped[at].Services, service.Name) {
			e.Mapped[at].Services = append(e.Mapped[at].Services, service.Name)
		}
		for _, check := range service.Checks {
			label, checked := cmp.Or(check.PortLabel, service.PortLabel), CheckedPort{Service: service.Name}
			switch at := mapped(label); {
			case !slices.Contains([]string{"http", "tcp", "grpc"}, strings.ToLower(check.Type)):
				continue
			case at >= 0:
				checked.Port = e.Mapped[at].To
			case ownAddress(check.AddressMode):
				checked.Port = parsePort(label)
			case !strings.Contains(label, "${"):
				// A port of the node, or of the service's own address, that does not lead to the allocation.
				continue
			}
			if !slices.Contains(e.Checks, checked) {
				e.Checks = append(e.Checks, checked)
			}
		}
	}
	return e
}

// ownAddress says whether an address_mode means the allocation's address, and not the node's.
func ownAddress(mode string) bool { return mode == "alloc" || mode == "alloc_ipv6" }

// portNumber is 0 for what is no port.
func portNumber(n int) uint16 {
	if n < 0 || n > 65535 {
		return 0
	}
	return uint16(n)
}

func parsePort(text string) uint16 {
	number, _ := strconv.Atoi(text)
	return portNumber(number)
}
