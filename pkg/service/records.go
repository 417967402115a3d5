package service

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/netreap/netreap/pkg/keys"
)

// Keys names the keys of one cluster's services. Each is under keys.Cluster.Services:
//
//	addresses/.range                     a Range, by the leader
//	addresses/<namespace>/<name>         an Address, by the leader
//	instances/<namespace>/<name>/<node>  a list of Instance
//	resolvers/<node>                     a Resolver
//	nodes/<node>/published               a Published
//	nodes/<node>/held                    a list of the Names whose addresses work on the node
//	nodes/<node>/running                 a Running, leased
//
// Every node watches addresses/ and resolvers/, which seldom change, and only the instances of the services that it uses.
type Keys keys.Cluster

// All is the folder of all the others.
func (k Keys) All() string { return keys.Cluster(k).Services() }

// Addresses, AllInstances, Resolvers and Nodes are folders.
func (k Keys) Addresses() string    { return k.All() + "addresses/" }
func (k Keys) AllInstances() string { return k.All() + "instances/" }
func (k Keys) Resolvers() string    { return k.All() + "resolvers/" }
func (k Keys) Nodes() string        { return k.All() + "nodes/" }

// Instances is the folder of a service's instances, by node name.
func (k Keys) Instances(n Name) string { return k.AllInstances() + n.Namespace + "/" + n.Service + "/" }

// Range, Address, Published, Held and Running are single keys.
func (k Keys) Range() string                { return k.Addresses() + ".range" }
func (k Keys) Address(n Name) string        { return k.Addresses() + n.Namespace + "/" + n.Service }
func (k Keys) Published(node string) string { return k.Nodes() + node + "/published" }
func (k Keys) Held(node string) string      { return k.Nodes() + node + "/held" }
func (k Keys) Running(node string) string   { return k.Nodes() + node + "/running" }

// NameIn reads the service, and what follows it, from a key in Addresses or AllInstances.
func NameIn(folder, key string) (name Name, rest string, ok bool) {
	path, ok := strings.CutPrefix(key, folder)
	name.Namespace, path, _ = strings.Cut(path, "/")
	name.Service, rest, _ = strings.Cut(path, "/")
	return name, rest, ok && IsLabel(name.Namespace) && IsLabel(name.Service)
}

// Range is the leader's --service-cidr. It is written after the addresses, so it also shows that a leader has reviewed them.
type Range struct {
	CIDR    netip.Prefix `json:"cidr"`
	Problem Problem      `json:"problem,omitzero"`
}

// Address is a service's address.
type Address struct {
	Address netip.Addr `json:"address"`
	// IdleSince is when the service lost its last instance, and Ports are those that it had then.
	IdleSince time.Time `json:"idleSince,omitzero"`
	Ports     []uint16  `json:"ports,omitempty"`
	// Retired says that the name is gone, and that the address waits out its quarantine.
	Retired bool `json:"retired,omitempty"`
}

// Published lists the services of which a node has instances, so that their keys can be found.
type Published struct {
	NomadID  string `json:"nomadID"`
	Region   string `json:"region,omitempty"`
	Services []Name `json:"services,omitempty"`
	// Refused are some of the node's service blocks that can have no name.
	Refused []Problem `json:"refused,omitempty"`
	// Down is the leader's note that Nomad reports the node down. While it is set, the node has no instances.
	Down bool `json:"down,omitempty"`
	// Edits counts the leader's writes of the node's instances. The node watches only this record, and notices them by the count.
	Edits int `json:"edits,omitempty"`
}

// Resolver is a node's DNS server, and whom it serves.
type Resolver struct {
	Address netip.AddrPort `json:"address"`
	// Ranges hold the node's workloads and its own addresses.
	Ranges []netip.Prefix `json:"ranges"`
	// Away says that its operator does not run.
	Away bool `json:"away,omitempty"`
}

// Equal says whether two records are the same.
func (r Resolver) Equal(o Resolver) bool {
	return r.Address == o.Address && r.Away == o.Away && slices.Equal(r.Ranges, o.Ranges)
}

// Running is the sign of life of a node's operator, with what is wrong there.
type Running struct {
	Problems []Problem `json:"problems,omitempty"`
}

// ProblemKind is a check of `netreap doctor`. The names are stable, for scripts and alerts.
type ProblemKind string

// The kinds. docs/troubleshooting.md describes each.
const (
	ProblemAgent    ProblemKind = "service-agent"
	ProblemNode     ProblemKind = "service-node"
	ProblemAddress  ProblemKind = "service-address"
	ProblemName     ProblemKind = "service-name"
	ProblemInstance ProblemKind = "service-instance"
)

// Problem is a reason why calls by name may fail.
type Problem struct {
	Kind    ProblemKind `json:"kind"`
	Subject string      `json:"subject"`
	Cause   string      `json:"cause"`
	Remedy  string      `json:"remedy"`
}

func (p Problem) Error() string { return p.Subject + ": " + p.Cause + "; " + p.Remedy }

// On adds the name of the node that has the problem to its subject.
func (p Problem) On(node string) Problem {
	p.Subject = "node " + node + ", " + p.Subject
	return p
}
