package policy

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"

	"github.com/cilium/statedb"
	"github.com/cilium/statedb/index"

	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/resolve"
	"github.com/netreap/netreap/pkg/report"
)

// tables join the parts of the cell. The intake writes sources and accepted, one
// whole change in each transaction. The deliverer reads those, and writes enforced.
type tables struct {
	db       *statedb.DB
	sources  statedb.RWTable[sourceRow]
	accepted statedb.RWTable[*acceptedRow]
	enforced statedb.RWTable[*enforcedRow]
}

func newTables(db *statedb.DB) (t tables, err error) {
	var errs [3]error
	t.db = db
	t.sources, errs[0] = statedb.NewTable(db, "policy-sources", sourceByName)
	t.accepted, errs[1] = statedb.NewTable(db, "policies", acceptedByID, acceptedWithProblem)
	t.enforced, errs[2] = statedb.NewTable(db, "policies-enforced", enforcedByID)
	return t, errors.Join(errs[:]...)
}

// sourceRow is how far a source has been read.
type sourceRow struct {
	Name string
	report.Source
	// Read says that it has been read in full during this run of the agent, and Readable that it has not failed since.
	Read, Readable bool
	// Applied says that the accepted policies are those of Revision, with no removal outstanding.
	Applied bool
	// Awaited says that labels should wait for it: it has yet to answer, or its first removals are about to be made.
	Awaited bool
	// Unfinished is set while a change that its writer did not finish is held back.
	Unfinished report.Problem
}

func (sourceRow) TableHeader() []string {
	return []string{"Name", "Store", "Prefix", "Revision", "Readable", "Applied", "Problem"}
}

func (s sourceRow) TableRow() []string {
	return []string{s.Name, s.Store, s.Prefix, fmt.Sprint(s.Revision), strconv.FormatBool(s.Readable), strconv.FormatBool(s.Applied), s.Unfinished.Reason}
}

// acceptedRow is what the node has made of one stored policy.
type acceptedRow resolve.Accepted

func (*acceptedRow) TableHeader() []string {
	return []string{"Name", "Source", "Revision", "Presence", "Problem"}
}

func (a *acceptedRow) TableRow() []string {
	problem := ""
	if a.Problem != nil {
		problem = fmt.Sprintf("%s (enforcing %s)", a.Problem.Reason, a.Problem.Enforcing)
	}
	return []string{a.ID, a.Source, fmt.Sprint(a.Revision), string(a.Presence), problem}
}

func (a *acceptedRow) equal(o *acceptedRow) bool {
	sameProblem := a.Problem == o.Problem || a.Problem != nil && o.Problem != nil && *a.Problem == *o.Problem
	return sameProblem && a.Equal(o.Record) && a.Presence == o.Presence && bytes.Equal(a.Unsupported, o.Unsupported)
}

// enforcedRow is a policy as the sink has taken it.
type enforcedRow policy.Record

func (*enforcedRow) TableHeader() []string { return []string{"Name", "Source", "Revision", "Rules"} }

func (e *enforcedRow) TableRow() []string {
	rules, _ := policy.Decode(e.Rules) // They were encoded by this program.
	return []string{e.ID, e.Source, fmt.Sprint(e.Revision), strconv.Itoa(len(rules))}
}

var (
	sourceByName = byName(func(s sourceRow) string { return s.Name })
	acceptedByID = byName(func(a *acceptedRow) string { return a.ID })
	enforcedByID = byName(func(e *enforcedRow) string { return e.ID })

	acceptedWithProblem = statedb.Index[*acceptedRow, bool]{
		Name: "problem",
		FromObject: func(a *acceptedRow) index.KeySet {
			if a.Problem == nil {
				return index.KeySet{}
			}
			return index.NewKeySet(index.Bool(true))
		},
		FromKey: index.Bool,
	}
)

func byName[Row statedb.TableWritable](name func(Row) string) statedb.Index[Row, string] {
	return statedb.Index[Row, string]{
		Name:       "name",
		FromObject: func(row Row) index.KeySet { return index.NewKeySet(index.String(name(row))) },
		FromKey:    index.String,
		FromString: index.FromString,
		Unique:     true,
	}
}

// A write to a table fails only in a transaction that does not hold it, so the errors below cannot happen.

func put[Row statedb.TableWritable](txn statedb.WriteTxn, table statedb.RWTable[Row], row Row) {
	_, _, _ = table.Insert(txn, row)
}

func drop[Row statedb.TableWritable](txn statedb.WriteTxn, table statedb.RWTable[Row], row Row) {
	_, _, _ = table.Delete(txn, row)
}

// reset fills the tables with the policies that a new run of the agent has, and returns an iterator over later changes.
func (t tables) reset(sources []sourceRow, enforced []policy.Record) (statedb.ChangeIterator[*acceptedRow], error) {
	txn := t.db.WriteTxn(t.sources, t.accepted, t.enforced)
	defer txn.Abort()
	if err := errors.Join(t.sources.DeleteAll(txn), t.accepted.DeleteAll(txn), t.enforced.DeleteAll(txn)); err != nil {
		return nil, err
	}
	for _, source := range sources {
		put(txn, t.sources, source)
	}
	for _, record := range enforced {
		put(txn, t.accepted, &acceptedRow{Record: record, Presence: resolve.Stored})
		put(txn, t.enforced, new(enforcedRow(record)))
	}
	changes, err := t.accepted.Changes(txn)
	if err != nil {
		return nil, err
	}
	// A new iterator first gives every existing row. Those are not changes, so they are skipped.
	rows, _ := changes.Next(txn.Commit())
	for range rows {
	}
	return changes, nil
}

// record returns the version of a policy that is enforced now, or the zero Record.
func (t tables) record(id string) policy.Record {
	if row, _, found := t.enforced.Get(t.db.ReadTxn(), enforcedByID.Query(id)); found {
		return policy.Record(*row)
	}
	return policy.Record{}
}

func (t tables) records() (records []policy.Record) {
	for row := range t.enforced.All(t.db.ReadTxn()) {
		records = append(records, policy.Record(*row))
	}
	return records
}
