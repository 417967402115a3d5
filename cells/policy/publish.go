package policy

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/cilium/statedb"

	"github.com/netreap/netreap/pkg/policy/resolve"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

// longestRemovalWait keeps a stream of deletions from holding a starting node's labels back.
const longestRemovalWait = 10 * time.Second

// longestFailureWait is how long a starting node tries to get the present policies before it gives labels under those that it has.
const longestFailureWait = 5 * time.Second

// publish copies the ledger's changes to the tables in one transaction. It leaves out those that are still being written to the store.
func (in *intake) publish(now time.Time) {
	for _, id := range in.ledger.Touched() {
		in.unpublished[id] = struct{}{}
	}
	for _, id := range in.remover.lost() {
		in.unpublished[id] = struct{}{}
	}
	t := in.tables
	txn := t.db.WriteTxn(t.accepted, t.sources)
	defer txn.Commit()

	waiting := map[string]struct{}{}
	for id := range in.unpublished {
		old, _, published := t.accepted.Get(txn, acceptedByID.Query(id))
		row := in.acceptedRow(id, old)
		switch {
		case !published && (row == nil || row.Presence != resolve.Stored):
			// The policy came and went before it had a row.
		case in.holdsBack(cmp.Or(row, old), now):
			waiting[id] = struct{}{}
		case row == nil:
			drop(txn, t.accepted, old)
		case !published || !row.equal(old):
			put(txn, t.accepted, row)
		}
	}
	in.unpublished = waiting

	full := true
	for _, s := range in.sources {
		full = in.publishSource(txn, s, now).Read && full
	}
	in.full = in.full || full
}

// holdsBack says whether a policy's last write is part of a change that has not ended.
func (in *intake) holdsBack(row *acceptedRow, now time.Time) bool {
	s, inUse := in.sources[row.Source]
	if !inUse {
		return false
	}
	// A node that never had a full set has no earlier versions to keep, so it takes what a dead writer left.
	return s.gate.Busy(now) > 0 || (in.full && s.gate.Holds(row.Key))
}

// acceptedRow is nil for a policy that is gone. old is its last row, if it has one.
func (in *intake) acceptedRow(id string, old *acceptedRow) *acceptedRow {
	record, inForce := in.ledger.Record(id)
	row := &acceptedRow{Record: record, Presence: in.remover.presence(id)}
	row.Problem, row.Unsupported = in.ledger.Problem(id)
	switch {
	case inForce:
	case row.Presence != resolve.Stored:
		row.Record, row.Problem, row.Unsupported = old.Record, old.Problem, old.Unsupported
	case row.Problem == nil:
		return nil
	default:
		row.ID, row.Source, row.Key = id, row.Problem.Source, row.Problem.Key
	}
	return row
}

func (in *intake) publishSource(txn statedb.WriteTxn, s *source, now time.Time) sourceRow {
	old, _, _ := in.tables.sources.Get(txn, sourceByName.Query(s.Name))
	if s.gate.Busy(now) > 0 {
		return old
	}
	row := in.sourceRow(s)
	row.Read = row.Read || old.Read
	if row.Applied = row.Read && !in.remover.outstanding(s.Name); row != old {
		put(txn, in.tables.sources, row)
	}
	if row.Unfinished != old.Unfinished && row.Unfinished.Reason != "" {
		in.Log.Error("A change is held back", "source", s.Name, "reason", row.Unfinished.Reason)
	}
	return row
}

func (in *intake) sourceRow(s *source) sourceRow {
	reading := in.ledger.Reading(s.Name)
	row := sourceRow{Name: s.Name, Source: reading.State, Read: reading.Complete, Readable: reading.Complete && !reading.Skipped}
	row.Store = s.from.Kind()
	row.Awaited = !s.answered || in.removing && time.Since(in.began) < longestRemovalWait || in.patience(s, time.Now()) > 0
	if c, unfinished := s.gate.Unfinished(); unfinished {
		row.Unfinished = report.Problem{
			Source: s.Name, Key: s.Prefix, Enforcing: report.EnforcingLastGood,
			Reason: fmt.Sprintf("%s was not finished: run it again", c),
		}
	}
	return row
}

// patience is how much longer labels wait for a source that fails at the start.
// They do not wait if access is denied, since that is unlikely to change within seconds.
func (in *intake) patience(s *source, now time.Time) time.Duration {
	if s.failure == nil || errors.Is(s.failure, store.ErrDenied) {
		return 0
	}
	return longestFailureWait - now.Sub(in.began)
}

func (in *intake) sourceRows() (rows []sourceRow) {
	for _, s := range in.sources {
		rows = append(rows, in.sourceRow(s))
	}
	return rows
}
