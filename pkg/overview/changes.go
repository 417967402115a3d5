package overview

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/netreap/netreap/pkg/explain"
	"github.com/netreap/netreap/pkg/internal/parallel"
	"github.com/netreap/netreap/pkg/policy"
)

const (
	// maxClasses keeps the two matrices of a Comparison within a few hundred megabytes.
	maxClasses = 4000 + afterWorkloads
	// maxListed bounds a list of changes, which grows with the square of the workloads.
	maxListed = maxClasses * maxClasses
)

// The ends of a Change that are no workloads.
const (
	// Outside stands for the addresses outside the cluster that no CIDR or DNS rule names.
	Outside = "outside"
	// Host is the workload's own node, and RemoteNode any other.
	Host       = "host"
	RemoteNode = "remote-node"
)

// Change is what one workload gains and loses toward another.
type Change struct {
	From   string        `json:"from"`
	To     string        `json:"to"`
	Gained explain.Ports `json:"gained,omitempty"`
	Lost   explain.Ports `json:"lost,omitempty"`
}

// Changes compares the access between workloads, and to and from the nodes and Outside, under two sets of policies.
func Changes(ctx context.Context, before, after map[string]policy.Rules, workloads []Workload) ([]Change, error) {
	c, err := Compare(ctx, before, after, workloads, NewLayout(Fleet{}))
	if err != nil {
		return nil, err
	}
	return c.First(c.Pairs)
}

// Comparison knows which pairs gain or lose access, without holding a list of them.
type Comparison struct {
	// Pairs counts them.
	Pairs int
	// CutChecks pass now, and would fail.
	CutChecks []CutCheck

	names     []string
	old, next *explain.Access
	// same gives, for each of old's sets of ports, the index of the equal one of next's, or -1.
	same []int32
	// changedFrom counts the pairs by the classes of their source.
	changedFrom map[classes]int
}

// classes are a workload's class under each set of policies.
type classes struct{ old, next int32 }

// Compare is Changes on nodes with their own settings, for a caller that may not want them all.
func Compare(ctx context.Context, before, after map[string]policy.Rules, workloads []Workload, layout *Layout) (*Comparison, error) {
	c := &Comparison{names: append(distinctNames(workloads), Outside, Host, RemoteNode), changedFrom: map[classes]int{}}
	surveys, err := surveyBoth([2]map[string]policy.Rules{before, after}, workloads, layout)
	if err != nil {
		return nil, err
	}
	var both errgroup.Group
	both.Go(func() (err error) { c.old, err = surveys[0].Access(ctx, maxClasses); return err })
	both.Go(func() (err error) { c.next, err = surveys[1].Access(ctx, maxClasses); return err })
	if err := both.Wait(); errors.Is(err, explain.ErrTooManyClasses) {
		return nil, fmt.Errorf("the policies tell more than %d of the %d running workloads apart, which is too many to compare: use `netreap explain -f`", maxClasses-afterWorkloads, len(workloads))
	} else if err != nil {
		return nil, err
	}
	indexes := map[string]int32{}
	for i, ports := range c.next.Classes.Ports {
		indexes[ports.String()] = int32(i) + 1
	}
	for _, ports := range c.old.Classes.Ports {
		c.same = append(c.same, indexes[ports.String()]-1)
	}
	c.count()
	host := len(workloads) + atHost
	for i, w := range workloads {
		if before, after := c.old.At(host, i), c.next.At(host, i); !slices.Equal(before, after) {
			places := layout.Places(w)
			already := cutChecks(c.names[i], places, before)
			c.CutChecks = append(c.CutChecks, slices.DeleteFunc(cutChecks(c.names[i], places, after), func(cut CutCheck) bool { return slices.Contains(already, cut) })...)
		}
	}
	return c, nil
}

// surveyBoth surveys two sets of policies. It loads them in batches on all cores, and loads a policy that is the same in both only once.
func surveyBoth(sets [2]map[string]policy.Rules, workloads []Workload, layout *Layout) (surveys [2]survey, err error) {
	const loadedAtOnce = 64
	var failures [loadedAtOnce]error
	parallel.Each(2, func(side int) { surveys[side], failures[side] = newSurvey(workloads, layout) })
	names := slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(sets[0])), maps.Keys(sets[1])))))
	for batch := range slices.Chunk(names, loadedAtOnce) {
		if err := cmp.Or(failures[:]...); err != nil {
			return surveys, err
		}
		var loaded [loadedAtOnce][2]*explain.Engine
		parallel.Each(len(batch), func(i int) {
			before, after := sets[0][batch[i]], sets[1][batch[i]]
			_, loaded[i][0], failures[i] = surveys[0].load(batch[i], before)
			if loaded[i][1] = loaded[i][0]; failures[i] == nil && !reflect.DeepEqual(before, after) {
				_, loaded[i][1], failures[i] = surveys[1].load(batch[i], after)
			}
		})
		parallel.Each(2, func(side int) {
			for _, engines := range loaded {
				if engines[side] != nil && failures[side] == nil {
					failures[side] = surveys[side].AddLoaded(engines[side])
				}
			}
		})
	}
	return surveys, cmp.Or(failures[:]...)
}

func (c *Comparison) classesOf(i int) classes { return classes{c.old.Class[i], c.next.Class[i]} }

func (c *Comparison) differs(from, to classes) bool {
	return c.same[c.old.Classes.Cells[from.old][to.old]] != c.next.Classes.Cells[from.next][to.next]
}

// count fills in Pairs and changedFrom. Workloads that share both their classes change alike, so it compares only one of each kind.
func (c *Comparison) count() {
	var kinds []classes
	var sizes []int
	at := map[classes]int{}
	for i := range c.names {
		kind := c.classesOf(i)
		if _, seen := at[kind]; !seen {
			at[kind], kinds, sizes = len(kinds), append(kinds, kind), append(sizes, 0)
		}
		sizes[at[kind]]++
	}
	for i, from := range kinds {
		changed := 0
		for j, to := range kinds {
			if c.differs(from, to) {
				changed += sizes[j]
			}
		}
		c.changedFrom[from], c.Pairs = changed, c.Pairs+changed*sizes[i]
	}
}

// First lists at most that many changes, by source and then destination.
func (c *Comparison) First(most int) ([]Change, error) {
	if most = min(most, c.Pairs); most > maxListed {
		return nil, fmt.Errorf("%d pairs of workloads gain or lose access, and only %d can be listed", c.Pairs, maxListed)
	}
	changes := make([]Change, 0, most)
	for i := 0; len(changes) < most; i++ {
		from := c.classesOf(i)
		for j := 0; j < len(c.names) && c.changedFrom[from] > 0 && len(changes) < most; j++ {
			if to := c.classesOf(j); c.differs(from, to) {
				was, is := c.old.At(i, j), c.next.At(i, j)
				changes = append(changes, Change{c.names[i], c.names[j], is.Without(was), was.Without(is)})
			}
		}
	}
	return changes, nil
}

// distinctNames is NameAmong for each of the workloads.
func distinctNames(workloads []Workload) (names []string) {
	namesakes := map[Name][]Workload{}
	for _, w := range workloads {
		namesakes[w.Name] = append(namesakes[w.Name], w)
	}
	for _, w := range workloads {
		names = append(names, w.NameAmong(namesakes[w.Name]))
	}
	return names
}
