package leader

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/cilium/hive/cell"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/latest"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

// Term is one spell as leader. Its Writer is a duty's only way to change the
// kvstore, and commits only while the lease leads.
type Term struct {
	store.Reader
	store.Writer
	Cluster keys.Cluster

	kv     store.Store
	lease  store.Lease
	report latest.Value[report.Leader]
}

// Kind is the kvstore's kind.
func (t *Term) Kind() string { return t.kv.Kind() }

// Limits bound one transaction of the Writer, which spends one op on checking the lease.
func (t *Term) Limits() store.Limits {
	limits := t.kv.Limits()
	limits.Ops--
	return limits
}

// Watch watches a prefix in the kvstore.
func (t *Term) Watch(ctx context.Context, prefix string, report func(store.Update)) error {
	return t.kv.Watch(ctx, prefix, report)
}

// LockAsAgent takes one of the agents' own locks.
func (t *Term) LockAsAgent(ctx context.Context, path string) (unlock func(), err error) {
	return t.kv.LockAsAgent(ctx, path)
}

// Ensure writes value at key, unless the key has that value already.
func (t *Term) Ensure(ctx context.Context, key string, value []byte) error {
	if entry, err := t.Get(ctx, key); err == nil && slices.Equal(entry.Value, value) {
		return nil
	}
	return t.Commit(ctx, nil, []store.Op{{Key: key, Value: value}})
}

// ReportHold publishes the held removals of one kind, or with nil that there are none.
func (t *Term) ReportHold(kind string, hold *report.Hold) {
	t.report.Update(func(r *report.Leader) { r.Holds = report.WithHold(r.Holds, kind, hold) })
}

// ReportFindings publishes what is wrong with the cluster.
func (t *Term) ReportFindings(findings []string) {
	t.report.Update(func(r *report.Leader) { r.Findings = findings[:min(len(findings), report.MaxProblems)] })
}

// ReportDrained publishes the names of the silent nodes that Nomad has drained.
func (t *Term) ReportDrained(names []string) {
	if current, _, _ := t.report.Get(); !slices.Equal(current.Drained, names) {
		t.report.Update(func(r *report.Leader) { r.Drained = names })
	}
}

// recheckInterval is how soon the report is written again after a restore or a wipe of the kvstore.
const recheckInterval = 10 * time.Second

// publish is the duty that keeps the leader's report in the kvstore.
func publish(ctx context.Context, term *Term, health cell.Health) error {
	for {
		current, _, changed := term.report.Get()
		value, err := json.Marshal(current)
		if err != nil {
			return err
		}
		if entry, err := term.Get(ctx, term.Cluster.LeaderReport()); err != nil || !slices.Equal(entry.Value, value) {
			if err := term.lease.Put(ctx, term.Cluster.LeaderReport(), value); err != nil {
				return err
			}
		}
		health.OK("Published")
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		case <-time.After(recheckInterval):
		}
	}
}
