package policy

import (
	"github.com/cilium/statedb"

	"github.com/netreap/netreap/pkg/policy/resolve"
	"github.com/netreap/netreap/pkg/report"
)

// view is the sources and the accepted policies at one moment, beside what is enforced now.
type view struct {
	resolve.Node
	// full says that every source has been read.
	full bool
	// awaited says that labels should wait for some source.
	awaited bool
	// troubled are the IDs of the accepted policies that have a problem.
	troubled   []string
	applied    map[string]report.Source
	unfinished []report.Problem
}

func (t tables) view(txn statedb.ReadTxn) view {
	v := view{full: true, applied: map[string]report.Source{}}
	for source := range t.sources.All(txn) {
		if v.full = v.full && source.Read; source.Applied {
			v.applied[source.Name] = source.Source
		}
		v.awaited = v.awaited || source.Awaited
		if source.Unfinished.Reason != "" {
			v.unfinished = append(v.unfinished, source.Unfinished)
		}
	}
	for row := range t.accepted.List(txn, acceptedWithProblem.Query(true)) {
		v.troubled = append(v.troubled, row.ID)
	}
	v.Current = len(v.applied) == t.sources.NumObjects(txn) && len(v.unfinished) == 0
	v.Accepted = func(id string) resolve.Accepted {
		if row, _, found := t.accepted.Get(txn, acceptedByID.Query(id)); found {
			return resolve.Accepted(*row)
		}
		return resolve.Accepted{}
	}
	v.Enforced = t.record
	return v
}
