package policy

import (
	"maps"
	"slices"

	"github.com/cilium/statedb"

	"github.com/netreap/netreap/pkg/ledger"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/removal"
	"github.com/netreap/netreap/pkg/policy/resolve"
	"github.com/netreap/netreap/pkg/store"
)

// noteLosses follows an update that the ledger has taken, and returns the keys of the policies that went in it.
func (r *remover) noteLosses(sourceName string, update store.Update, changes []ledger.Change) (keys []string) {
	maps.DeleteFunc(r.losses, func(id string, _ *removal.Loss) bool { return r.ledger.Stored(id) })
	// left counts the node's earlier policies that the source still has. Those that are new in a full list do not count.
	left := r.ledger.Reading(sourceName).Stored
	for _, c := range changes {
		if update.Full && c.Record != nil && c.Replaced == nil {
			left--
		}
	}
	stroke := &removal.Stroke{Watched: !update.Full, Emptied: left == 0}
	txn := r.tables.db.ReadTxn()
	for _, record := range append(r.ledger.Unseen(), r.vanishedRefusals(txn)...) {
		s, inUse := r.sources[record.Source]
		if r.losses[record.ID] != nil || (inUse && s.Name != sourceName) {
			continue
		}
		if _, _, published := r.tables.accepted.Get(txn, acceptedByID.Query(record.ID)); !published {
			r.ledger.Remove(record.ID) // The agent never had it.
			continue
		}
		loss := &removal.Loss{Record: record, Stroke: stroke, Decision: removal.Count, HeldBefore: r.witness.Held(record)}
		if inUse && s.Covers(record.Key) {
			loss.From, keys = s.from, append(keys, record.Key)
			id, _ := s.Identify(store.Entry{Key: record.Key})
			loss.Renamed = id != record.ID && r.ledger.Stored(id)
		}
		r.losses[record.ID] = loss
	}
	return keys
}

// vanishedRefusals lists the refused policies that had no version in force, and are no longer stored.
// They go by the same rules as any other, since other policies may keep rules for them.
func (r *remover) vanishedRefusals(txn statedb.ReadTxn) (records []policy.Record) {
	for row := range r.tables.accepted.List(txn, acceptedWithProblem.Query(true)) {
		if row.Rules == nil && !r.ledger.Stored(row.ID) {
			records = append(records, policy.Record{ID: row.ID, Source: row.Source, Key: row.Key, Revision: row.Problem.Revision})
		}
	}
	return records
}

func (r *remover) inOpenChange(l *removal.Loss) bool {
	s := r.sources[l.Source]
	return s != nil && s.gate.Holds(l.Key)
}

// lost lists the IDs of the missing policies.
func (r *remover) lost() []string { return slices.Collect(maps.Keys(r.losses)) }

func (r *remover) presence(id string) resolve.Presence {
	switch l := r.losses[id]; {
	case l == nil:
		return resolve.Stored
	case l.Held || l.Decision == removal.Keep:
		return resolve.Missing
	}
	return resolve.Leaving
}

// outstanding says whether a source has a removal that is neither made nor reported as a problem.
func (r *remover) outstanding(sourceName string) bool {
	for _, l := range r.losses {
		if l.Source == sourceName && l.Decision != removal.Keep && !r.inOpenChange(l) {
			return true
		}
	}
	return false
}
