package sink

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/readback"
	"github.com/netreap/netreap/pkg/policydir"
	"github.com/netreap/netreap/pkg/rest"
)

// byREST serves an agent that takes PUT /policy. Such an agent forgets its rules
// when it stops, so they are copied to the policy directory, for its next run or its successor.
type byREST struct {
	agent    *rest.Sink
	copies   files
	enforced map[string]policy.Record
	// revision is the agent's, when it was last read or written.
	revision atomic.Uint64
	// listed is when Open or Recheck last read its rules.
	listed time.Time
	full   bool
	// uncopied are the IDs of the policies whose copy may be out of date.
	uncopied map[string]struct{}
	// compared says that the copies have once been made the same as a full set.
	compared bool
}

func newREST(node Node) Sink {
	if !node.Agent.TakesREST() {
		return nil
	}
	next := node.Agent.Features
	next.Minor = policy.Newest().Minor
	nobodyReads := func(context.Context, policydir.Generations) error { return nil }
	return &byREST{
		agent: rest.NewSink(node.Client, node.Agent.Features), copies: files{node: node, reader: next, await: nobodyReads},
		enforced: map[string]policy.Record{}, uncopied: map[string]struct{}{},
	}
}

func (*byREST) Name() string { return "rest" }

// Open gives an agent that has no rules those of its last run, because all traffic passes until it has them.
func (r *byREST) Open(ctx context.Context) (Found, error) {
	last := r.copies.node.Last
	if len(last.Enforced) == 0 && r.copies.open() == nil {
		last = Found{Enforced: r.copies.Records(), Full: r.copies.Complete()}
	}
	for _, record := range last.Enforced {
		r.agent.Set(record.ID, record.Rules)
	}
	if earlier, same := r.copies.node.LastSink.(*byREST); same {
		r.agent.Inherit(earlier.agent)
	}
	held, err := r.agent.ReadEncoded(ctx)
	if err != nil {
		return Found{}, err
	}
	found := last
	if len(held) > 0 {
		found = r.reconcile(last, held)
	}
	for _, record := range found.Enforced {
		r.enforced[record.ID] = record
		r.agent.Set(record.ID, record.Rules)
	}
	for _, record := range found.Spare {
		r.agent.Delete(record.ID)
	}
	if _, err = r.agent.Flush(ctx); err != nil {
		return Found{}, err
	}
	for _, refusal := range r.agent.TakeRefusals() {
		// The source offers it again, and it is then reported as any other rejection.
		found.Spare = append(found.Spare, r.enforced[refusal.ID])
		delete(r.enforced, refusal.ID)
	}
	r.full, found.Enforced = found.Full, slices.Collect(maps.Values(r.enforced))
	r.copies.node.Last, r.copies.node.LastSink, r.listed = Found{}, nil, time.Now()
	r.compare()
	return found, nil
}

// reconcile trusts the agent where it differs from the copies. Its rules may be
// newer, after a spell under the older Netreap, or a crash before they were copied.
func (r *byREST) reconcile(copies Found, held map[string]json.RawMessage) Found {
	found := Found{Full: copies.Full}
	for _, record := range copies.Enforced {
		if _, differs := held[record.ID]; r.agent.Holds(record.ID) {
			found.Enforced = append(found.Enforced, record)
			delete(held, record.ID)
		} else if !differs {
			found.Spare, found.Full = append(found.Spare, record), false
		}
	}
	found.Enforced = append(found.Enforced, recordsOf(held)...)
	return found
}

// recordsOf makes records of the policies in an agent, which does not know their source or key.
func recordsOf(held map[string]json.RawMessage) (records []policy.Record) {
	for id, rules := range held {
		records = append(records, policy.Record{ID: id, Legacy: true, Rules: rules})
	}
	return records
}

func (r *byREST) Apply(ctx context.Context, step policy.Step, full bool) error {
	ids := slices.Clone(step.Remove)
	for _, id := range step.Remove {
		r.agent.Delete(id)
	}
	for _, record := range step.Set {
		r.agent.Set(record.ID, record.Rules)
		ids = append(ids, record.ID)
	}
	defer r.compare()
	if _, err := r.agent.Commit(ctx); err != nil {
		return r.undo(ids, err)
	}
	for _, id := range ids {
		delete(r.enforced, id)
		r.uncopied[id] = struct{}{}
	}
	for _, record := range step.Set {
		r.enforced[record.ID] = record
	}
	r.full = r.full || full
	return nil
}

// undo takes back a step that failed, and returns the error to give for it.
func (r *byREST) undo(ids []string, failure error) error {
	for _, id := range ids {
		if record, enforced := r.enforced[id]; enforced {
			r.agent.Set(id, record.Rules)
		} else {
			r.agent.Delete(id)
		}
	}
	if !errors.Is(failure, rest.ErrRefused) {
		return failure
	}
	rejected := &Rejected{Reasons: map[string]string{}}
	for _, refusal := range r.agent.TakeRefusals() {
		rejected.Reasons[refusal.ID] = refusal.Reason.Error()
	}
	return rejected
}

func (r *byREST) Tidy(ctx context.Context) error {
	_, err := r.agent.Commit(ctx)
	r.compare()
	return errors.Join(err, r.copy(ctx))
}

func (r *byREST) copy(ctx context.Context) error {
	if err := r.copies.open(); err != nil {
		return err
	}
	if r.full && !r.compared {
		for _, record := range r.copies.Records() {
			r.uncopied[record.ID] = struct{}{}
		}
		for id := range r.enforced {
			r.uncopied[id] = struct{}{}
		}
		r.compared = true
	}
	step := policy.Step{Set: make([]policy.Record, 0, len(r.uncopied))}
	for id := range r.uncopied {
		if record, enforced := r.enforced[id]; enforced {
			step.Set = append(step.Set, record)
		} else {
			step.Remove = append(step.Remove, id)
		}
	}
	if err := r.copies.apply(ctx, step, r.full); err != nil {
		return err
	}
	r.uncopied = map[string]struct{}{}
	return r.copies.tidy(ctx, r.full)
}

func (r *byREST) Explains(endpoints []agent.Endpoint) bool {
	return agent.NewestRevision(endpoints) <= r.revision.Load()
}

func (r *byREST) Recheck(ctx context.Context) error {
	if r.copies.Dir != nil {
		r.copies.Recheck()
	}
	if endpoints, err := quickEndpoints(ctx, r.copies.node.Client); err == nil && r.Explains(endpoints) && time.Since(r.listed) < listEvery {
		return nil
	}
	if _, err := r.agent.ReadEncoded(ctx); err != nil {
		return err
	}
	r.listed = time.Now()
	r.compare()
	return nil
}

// compare reports how the agent's rules differ from the wanted ones. It must follow each call that may have read or written them.
func (r *byREST) compare() {
	r.revision.Store(r.agent.Revision())
	r.copies.node.Found(readback.SentFaults(r.agent.Lacks(), append(r.agent.Others(), r.agent.Unwanted()...))...)
}

func (r *byREST) Receipt() Receipt {
	return Receipt{Full: r.full, Loaded: func(context.Context) (uint64, error) { return r.revision.Load(), nil }}
}
