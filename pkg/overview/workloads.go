package overview

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"

	cmtypes "github.com/cilium/cilium/pkg/clustermesh/types"

	"github.com/netreap/netreap/pkg/identities"
	"github.com/netreap/netreap/pkg/policy/jobpolicy"
	"github.com/netreap/netreap/pkg/store"
	"github.com/netreap/netreap/pkg/workload"
)

const costliestShown = 5

// Workload is the allocations that share an identity. A group has several while a change of its meta rolls out.
type Workload struct {
	Name
	Identity uint64   `json:"identity,omitempty"`
	Labels   []string `json:"labels"`
	// Declared is what its job says of its ports, for one that does not run. Idle says that Nomad has that job.
	Declared workload.Exposure `json:"-"`
	Idle     bool              `json:"-"`
	// Own is the policy in its meta, for one that does not run.
	Own *jobpolicy.Policy `json:"-"`
}

// NewWorkload names a label set after the labels that netreap gives.
func NewWorkload(labels []string) Workload {
	value := func(key string) string { return workload.Value(labels, key) }
	return Workload{Name: Name{value(workload.KeyNamespace), value(workload.KeyJob), value(workload.KeyGroup)}, Labels: labels}
}

// Planned is a group of a job that need not run, with the labels that it would get.
func Planned(job workload.Job, group string, labels []string) Workload {
	return Workload{Name: Name{job.Namespace, job.ID, group}, Labels: labels, Declared: job.Exposure(group, nil)}
}

// NameAmong is its name, with its identity if another of all has that name too.
func (w Workload) NameAmong(all []Workload) string {
	if w.Idle {
		return w.String() + " (between runs)"
	}
	if slices.ContainsFunc(all, func(other Workload) bool { return other.Name == w.Name && other.Identity != w.Identity }) {
		return fmt.Sprintf("%s (identity %d)", w.Name, w.Identity)
	}
	return w.String()
}

// Identities is the use of a cluster's identities.
type Identities struct {
	Allocated  uint64               `json:"allocated"`
	Capacity   uint64               `json:"capacity"`
	CostlyMeta []identities.MetaKey `json:"costlyMeta"`
	// Running are the workloads that have an endpoint now, by name.
	Running []Workload `json:"-"`
	// foreign are the label sets in use that are no job's.
	foreign [][]string
	// holders has the addresses of the nodes that hold each identity.
	holders map[uint64][]string
}

// Identities reads the agents' allocator. It knows what runs, and with which labels, and needs no right in Nomad.
func (s Stores) Identities(ctx context.Context) (Identities, error) {
	var config cmtypes.CiliumClusterConfig
	entry, err := s.KV.Get(ctx, s.Cluster.Config())
	if err == nil {
		err = json.Unmarshal(entry.Value, &config)
	}
	first, last := identities.Range(config)
	capacity := last - first + 1
	if errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrDenied) {
		// Without the cluster's config, its range is unknown and all identities count.
		first, last = 1, math.MaxUint64
	} else if err != nil {
		return Identities{}, fmt.Errorf("reading the cluster's config: %w", err)
	}
	snapshot, err := identities.Read(ctx, s.KV, s.KV.Kind())
	if err != nil {
		return Identities{}, fmt.Errorf("reading the identities: %w", err)
	}
	snapshot.Identities = slices.DeleteFunc(snapshot.Identities, func(identity store.Entry) bool {
		number := identities.Number(identity)
		return number < first || number > last
	})
	costly := snapshot.CostlyMeta()
	result := Identities{
		Allocated: uint64(len(snapshot.Identities)), Capacity: capacity, holders: snapshot.Holders(),
		CostlyMeta: append([]identities.MetaKey{}, costly[:min(len(costly), costliestShown)]...),
	}
	for _, identity := range snapshot.Used() {
		w := NewWorkload(snapshot.Labels(identity))
		if w.Identity = identities.Number(identity); w.Job == "" {
			result.foreign = append(result.foreign, w.Labels)
		} else {
			result.Running = append(result.Running, w)
		}
	}
	slices.SortFunc(result.Running, byWorkloadName)
	return result, nil
}

func byWorkloadName(a, b Workload) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Job, b.Job), cmp.Compare(a.Group, b.Group), cmp.Compare(a.Identity, b.Identity))
}
