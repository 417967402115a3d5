package ledger

import (
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/report"
)

// Missing lists the policies in force that their sources no longer show. It
// is empty until the ledger is Complete.
func (l *Ledger) Missing() []policy.Record {
	if !l.Complete() {
		return nil
	}
	return l.Unseen()
}

// Unseen lists the policies in force that no source shows, or that no source has shown yet.
func (l *Ledger) Unseen() []policy.Record {
	records := make([]policy.Record, 0, len(l.missing))
	for id := range l.missing {
		records = append(records, l.inForce[id])
	}
	return records
}

// Unconfirmed says whether a policy is in force that no source has shown.
func (l *Ledger) Unconfirmed(id string) bool {
	_, missing := l.missing[id]
	return missing
}

// Stored says whether a source shows a policy now, good or bad.
func (l *Ledger) Stored(id string) bool {
	_, inForce := l.inForce[id]
	_, bad := l.problems[id]
	return (inForce || bad) && !l.Unconfirmed(id)
}

// Beside counts all the policies in force that come from the source of any of the records.
func (l *Ledger) Beside(records []policy.Record) (count int) {
	sources := map[string]bool{}
	for _, record := range records {
		sources[record.Source] = true
	}
	for source := range sources {
		count += l.count(source)
	}
	return count
}

// Remove ends a missing policy.
func (l *Ledger) Remove(id string) {
	delete(l.missing, id)
	delete(l.inForce, id)
	delete(l.problems, id)
	l.touched[id] = struct{}{}
}

// Keep reports a missing policy that stays in force, and why. It says whether that is news.
func (l *Ledger) Keep(record policy.Record, reason string) bool {
	_, known := l.problems[record.ID]
	l.problems[record.ID] = problem{Problem: report.Problem{
		Source: record.Source, Key: record.Key, Revision: record.Revision, Reason: reason, Enforcing: report.EnforcingLastGood,
	}}
	l.touched[record.ID] = struct{}{}
	return !known
}
