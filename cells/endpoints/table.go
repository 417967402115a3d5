package endpoints

import (
	"strconv"
	"strings"

	"github.com/cilium/statedb"
	"github.com/cilium/statedb/index"
	"github.com/cilium/statedb/reconciler"

	"github.com/netreap/netreap/pkg/agent"
)

// Endpoint is an endpoint that Nomad made, as it was last seen.
type Endpoint struct {
	agent.Endpoint
	// Status is Done once it has its allocation's labels.
	Status reconciler.Status

	// metaChanges is its allocation's MetaChanges at the time that Status was last set to pending.
	metaChanges int
}

// TableHeader implements statedb.TableWritable.
func (*Endpoint) TableHeader() []string { return []string{"ID", "Allocation", "Labels", "Status"} }

// TableRow implements statedb.TableWritable.
func (e *Endpoint) TableRow() []string {
	return []string{strconv.Itoa(int(e.ID)), e.ContainerID, strings.Join(e.Labels, " "), e.Status.String()}
}

var byID = statedb.Index[*Endpoint, uint16]{
	Name:       "id",
	FromObject: func(e *Endpoint) index.KeySet { return index.NewKeySet(index.Uint16(e.ID)) },
	FromKey:    index.Uint16,
	Unique:     true,
}

func newTable(db *statedb.DB) (statedb.RWTable[*Endpoint], error) {
	return statedb.NewTable(db, "endpoints", byID)
}

// listed marks the table as initialized once the agent has first listed its endpoints.
type listed struct{ done func(statedb.WriteTxn) }

func newListed(db *statedb.DB, table statedb.RWTable[*Endpoint]) *listed {
	txn := db.WriteTxn(table)
	defer txn.Commit()
	return &listed{done: table.RegisterInitializer(txn, "agent")}
}
