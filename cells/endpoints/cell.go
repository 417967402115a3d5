// Package endpoints gives each of the agent's endpoints its allocation's labels.
package endpoints

import (
	"time"

	"github.com/cilium/hive/cell"
	"github.com/cilium/statedb"
	"github.com/cilium/statedb/reconciler"
	"github.com/spf13/pflag"
)

// Cell provides the table of endpoints and the *Labeller.
var Cell = cell.Module(
	"endpoints",
	"Labels endpoints",

	cell.Config(Config{}),
	cell.ProvidePrivate(newTable, newListed, newInUse),
	cell.Provide(statedb.RWTable[*Endpoint].ToTable, newLabeller),
	cell.Invoke(registerWatcher, registerReconciler, registerUnlabelled),
)

// Config shapes the labels.
type Config struct {
	ShareRunIdentity bool
}

// Flags implements cell.Flagger.
func (c Config) Flags(flags *pflag.FlagSet) {
	flags.Bool("share-run-identity", c.ShareRunIdentity, "give all runs of a periodic or parameterized job its ID as their job_id, and so one identity")
}

func registerReconciler(params reconciler.Params, table statedb.RWTable[*Endpoint], labeller *Labeller) error {
	ops := newOperations(labeller)
	_, err := reconciler.Register(params, table,
		func(e *Endpoint) *Endpoint { clone := *e; return &clone },
		func(e *Endpoint, status reconciler.Status) *Endpoint { e.Status = status; return e },
		func(e *Endpoint) reconciler.Status { return e.Status },
		ops, ops,
		reconciler.WithRetry(50*time.Millisecond, 5*time.Second),
		reconciler.WithoutPruning(),
	)
	return err
}
