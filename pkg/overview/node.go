// Package overview holds what `netreap status` and the page show, and reads
// the cluster-wide part of it from the stores.
package overview

import (
	"time"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/report"
)

// Node is one operator's own state.
type Node struct {
	Report  report.Node `json:"report"`
	Cluster string      `json:"cluster"`
	// Awaited is what keeps it from being ready.
	Awaited string `json:"awaited,omitempty"`
	// Leading is set on the leader, and Leader wherever the kvstore names one.
	Leading   *report.Leader `json:"leading,omitempty"`
	Leader    *report.Leader `json:"leader,omitempty"`
	Health    []Health       `json:"health"`
	Endpoints []Endpoint     `json:"endpoints"`
	Policies  []InForce      `json:"policies"`
	// StoreFull is set while the kvstore is at its quota. It has the remedy.
	StoreFull string `json:"storeFull,omitempty"`
	// Unknown says why parts of this are missing or old.
	Unknown []string `json:"unknown,omitempty"`
}

// Health is the last word of one part of the operator.
type Health struct {
	Name     string    `json:"name"`
	OK       bool      `json:"ok"`
	Message  string    `json:"message"`
	Since    time.Time `json:"since"`
	Failures uint64    `json:"failures"`
}

// Name names a task group.
type Name struct {
	Namespace string `json:"namespace"`
	Job       string `json:"job"`
	Group     string `json:"group"`
}

func (n Name) String() string {
	if n.Group == "" {
		return n.Namespace + "/" + n.Job
	}
	return n.Namespace + "/" + n.Job + "/" + n.Group
}

// Endpoint is an allocation's endpoint.
type Endpoint struct {
	ID         uint16 `json:"id"`
	Allocation string `json:"allocation"`
	Name
	State     string   `json:"state"`
	Identity  uint32   `json:"identity"`
	Addresses []string `json:"addresses"`
	Labels    []string `json:"labels"`
	// WaitingSince is set until it is known to have its labels, and Error says why it has none.
	WaitingSince time.Time `json:"waitingSince,omitzero"`
	Error        string    `json:"error,omitempty"`
}

// Observe takes what the agent says of the endpoint.
func (e *Endpoint) Observe(seen agent.Endpoint) {
	e.State, e.Identity, e.Addresses, e.Labels = seen.State, seen.Identity, seen.Addresses, seen.Labels
}

// InForce is the version of a policy that a node delivers.
type InForce struct {
	Name     string `json:"name"`
	Key      string `json:"key"`
	Revision uint64 `json:"revision"`
}
