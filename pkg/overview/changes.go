package overview

import (
	"context"
	"fmt"
	"slices"

	"github.com/netreap/netreap/pkg/explain"
	"github.com/netreap/netreap/pkg/policy"
)

// maxCompared keeps the two matrices of Changes within a few hundred megabytes.
const maxCompared = 4000

// Outside stands for the addresses outside the cluster that no CIDR or DNS rule names.
const Outside = "outside"

// Change is what one workload gains and loses toward another.
type Change struct {
	From   string        `json:"from"`
	To     string        `json:"to"`
	Gained explain.Ports `json:"gained,omitempty"`
	Lost   explain.Ports `json:"lost,omitempty"`
}

// Changes compares the access between workloads, and to and from Outside, under two sets of policies.
func Changes(ctx context.Context, before, after map[string]policy.Rules, workloads []Workload) ([]Change, error) {
	if len(workloads) > maxCompared {
		return nil, fmt.Errorf("%d workloads run, and only %d can be compared: use `netreap explain -f`", len(workloads), maxCompared)
	}
	old, err := reach(ctx, before, workloads)
	if err != nil {
		return nil, err
	}
	next, err := reach(ctx, after, workloads)
	if err != nil {
		return nil, err
	}
	names := make([]string, len(workloads), len(workloads)+1)
	for i, w := range workloads {
		names[i] = w.NameAmong(workloads)
	}
	names = append(names, Outside)
	changes := []Change{}
	for from := range names {
		for to := range names {
			was, is := old.At(from, to), next.At(from, to)
			if slices.Equal(was, is) {
				continue
			}
			changes = append(changes, Change{names[from], names[to], is.Without(was), was.Without(is)})
		}
	}
	return changes, nil
}
