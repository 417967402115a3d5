package flow

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/netreap/netreap/pkg/workload"
)

// Class says what an End is.
type Class string

// The classes.
const (
	// Workload is the allocations of one group of a job.
	Workload Class = "workload"
	// Host is the node of the workload at the other end, and RemoteNode any other node.
	Host       Class = "host"
	RemoteNode Class = "remote-node"
	// Outside is an address outside the cluster.
	Outside Class = "outside"
	// Other is an endpoint that is no job's, or one that has no labels yet.
	Other Class = "other"
)

// End is one end of a connection. It stays the same when allocations, identities and runs come and go.
type End struct {
	Class     Class  `json:"class"`
	Namespace string `json:"namespace,omitempty"`
	// Job is the periodic or parameterized job itself if Runs is set.
	Job   string `json:"job,omitempty"`
	Runs  bool   `json:"runs,omitempty"`
	Group string `json:"group,omitempty"`
	// Name is the DNS name of an Outside end, or the labels of an Other one, joined with ";".
	Name string `json:"name,omitempty"`
	// Address is that of an Outside end with no Name.
	Address netip.Addr `json:"address,omitzero"`
}

// Crowd stands for more outside addresses than are worth telling apart.
var Crowd = End{Class: Outside}

// EndOf names the endpoints that have those labels. It also returns the labels as the next run of their job would have them.
func EndOf(labels []string) (End, []string) {
	label := func(key string) string { return workload.SourceNetreap + ":" + key + "=" }
	value := func(key string) string { return workload.Value(labels, key) }
	e := End{Class: Workload, Namespace: value(workload.KeyNamespace), Job: value(workload.KeyJob), Group: value(workload.KeyGroup)}
	lasting := slices.Sorted(slices.Values(labels))
	if e.Job == "" {
		return End{Class: Other, Name: strings.Join(lasting, ";")}, lasting
	}
	if parent := value(workload.KeyParentJob); parent != "" {
		if e.Job != parent {
			next := workload.Job{ID: parent, Periodic: &struct{}{}}.NextRun()
			lasting[slices.Index(lasting, label(workload.KeyJob)+e.Job)] = label(workload.KeyJob) + next.ID
		}
		e.Job, e.Runs = parent, true
	}
	return e, lasting
}

// IsNode says whether it is one of the cluster's nodes.
func (e End) IsNode() bool { return e.Class == Host || e.Class == RemoteNode }

// IsEndpoint says whether policies can select it.
func (e End) IsEndpoint() bool { return e.Class == Workload || e.Class == Other }

func (e End) String() string {
	switch {
	case e.Class == Workload && e.Group != "":
		return e.Namespace + "/" + e.Job + "/" + e.Group
	case e.Class == Workload:
		return e.Namespace + "/" + e.Job
	case e == Crowd:
		return "many addresses"
	case e.Address.IsValid():
		return e.Address.String()
	}
	return cmp.Or(e.Name, string(e.Class))
}

// Compare gives ends a fixed order: workloads, nodes, the outside, and the rest.
func (e End) Compare(o End) int {
	if e.Class != o.Class {
		order := []Class{Workload, Host, RemoteNode, Outside, Other}
		return cmp.Or(slices.Index(order, e.Class)-slices.Index(order, o.Class), cmp.Compare(e.Class, o.Class))
	}
	if order := cmp.Or(cmp.Compare(e.Namespace, o.Namespace), cmp.Compare(e.Job, o.Job), cmp.Compare(e.Group, o.Group)); order != 0 {
		return order
	}
	return cmp.Or(compareFlags(e.Runs, o.Runs), cmp.Compare(e.Name, o.Name), e.Address.Compare(o.Address))
}

// compareFlags puts false first.
func compareFlags(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}
