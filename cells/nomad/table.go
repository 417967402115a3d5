package nomad

import (
	"maps"
	"slices"
	"strconv"

	"github.com/cilium/statedb"
	"github.com/cilium/statedb/index"

	"github.com/netreap/netreap/pkg/nomad"
)

// Allocation is an allocation that has an endpoint on this node, as it was last read.
type Allocation struct {
	ID        string
	Namespace string
	Job       string
	Group     string
	// Followed says whether the node waits for Nomad to change it.
	Followed bool
	// MetaChanges counts the changes of its job's and group's meta, and of its services' names, since it was first read.
	MetaChanges int
	// Error is why it cannot be followed now.
	Error string `json:",omitempty"`

	// full is unexported to keep it out of dumps of the table: meta may hold secrets.
	full nomad.Allocation
}

func newRow(a nomad.Allocation, followAll bool) *Allocation {
	followed := a.LabelsCanChange() || a.CanChange() && (followAll || a.Job.DeclaresPorts(a.TaskGroup))
	return &Allocation{ID: a.ID, Namespace: a.Namespace, Job: a.Job.ID, Group: a.TaskGroup, Followed: followed, full: a}
}

// updated is the row after a later read.
func (a *Allocation) updated(now nomad.Allocation, followAll bool) *Allocation {
	row := newRow(now, followAll)
	row.MetaChanges = a.MetaChanges
	if !maps.Equal(a.full.Job.MergedMeta(a.Group), now.Job.MergedMeta(a.Group)) ||
		!slices.Equal(a.full.Job.ServiceKeys(a.Group, now.Placement()), now.Job.ServiceKeys(a.Group, now.Placement())) {
		row.MetaChanges++
	}
	return row
}

// failed is the row after a read that failed: what was known stays.
func (a *Allocation) failed(err error) *Allocation {
	row := *a
	row.Error = err.Error()
	return &row
}

// TableHeader implements statedb.TableWritable.
func (*Allocation) TableHeader() []string {
	return []string{"ID", "Namespace", "Job", "Group", "Followed", "MetaChanges", "Error"}
}

// TableRow implements statedb.TableWritable.
func (a *Allocation) TableRow() []string {
	return []string{a.ID, a.Namespace, a.Job, a.Group, strconv.FormatBool(a.Followed), strconv.Itoa(a.MetaChanges), a.Error}
}

var byID = statedb.Index[*Allocation, string]{
	Name:       "id",
	FromObject: func(a *Allocation) index.KeySet { return index.NewKeySet(index.String(a.ID)) },
	FromKey:    index.String,
	FromString: index.FromString,
	Unique:     true,
}

func newTable(db *statedb.DB) (statedb.RWTable[*Allocation], error) {
	return statedb.NewTable(db, "allocations", byID)
}
