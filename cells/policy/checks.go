package policy

import (
	"bytes"
	"context"
	"slices"
	"sync"

	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/capacity"
	"github.com/netreap/netreap/pkg/policy/checks"
	"github.com/netreap/netreap/pkg/policy/sink"
)

// checkOpener is a sink that adds the node's own policy for health checks, in the same step as a change
// that calls for it. Without --allow-checks, it takes away the policy that an earlier operator left.
type checkOpener struct {
	sink.Sink
	p     *Policies
	agent policy.Agent
	// due asks the deliverer for a step, although no policy has changed.
	due chan<- struct{}

	mu sync.Mutex
	// held are the rules that the sink has, or nil.
	held []byte
	// stored tells which workloads the other policies close. It is set only for an agent on which
	// any rule closes the workload that it selects, so that an open workload must get no rule for its checks.
	stored *capacity.Counter
}

func newCheckOpener(p *Policies, agent policy.Agent, target sink.Sink, due chan<- struct{}) *checkOpener {
	o := &checkOpener{Sink: target, p: p, agent: agent, due: due}
	if p.Config.AllowChecks && !agent.NonDefaultDeny {
		o.stored = capacity.NewCounter(agent, 0)
	}
	return o
}

// Open keeps the policy out of what it finds, since no source has it.
func (o *checkOpener) Open(ctx context.Context) (sink.Found, error) {
	found, err := o.Sink.Open(ctx)
	if err != nil {
		return found, err
	}
	if o.stored != nil {
		// The first step comes before the first read-back. After a failure, the last run's mode counts until then.
		if mode, err := o.p.Client.Mode(ctx); err == nil {
			o.p.mode.Set(mode)
		}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.held = takeOwn(&found, checks.ID); o.stored != nil {
		o.stored.Apply(policy.Step{Set: found.Enforced})
	}
	o.p.checks.Set(o)
	return found, nil
}

// records is the policy as the sink has it.
func (o *checkOpener) records() []policy.Record {
	o.mu.Lock()
	defer o.mu.Unlock()
	return withOwn(policy.Step{}, checks.ID, nil, o.held).Set
}

func (o *checkOpener) Apply(ctx context.Context, step policy.Step, full bool) error {
	if o.stored != nil && !o.p.workloads.known() {
		// A change that opens a workload must remove its rule for checks in the same step, so the workloads must be known.
		o.p.listEndpoints(ctx)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	var undo policy.Step
	if o.stored != nil {
		undo = o.stored.Apply(step)
	}
	wanted := o.wanted()
	err := o.Sink.Apply(ctx, withOwn(step, checks.ID, o.held, wanted), full)
	if err == nil {
		o.held = wanted
	} else if o.stored != nil {
		o.stored.Apply(undo)
	}
	return err
}

// wanted returns the rules that the policy should have now, or nil for none. The caller holds the lock.
func (o *checkOpener) wanted() []byte {
	if !o.p.Config.AllowChecks {
		return nil
	}
	if !o.p.workloads.known() {
		return o.held
	}
	mode, _, _ := o.p.mode.Get()
	node := checks.Node{Agent: o.agent, Closed: func(labels []string) bool { return mode.Always || o.stored.ClosesIngress(labels) }}
	node.Held, _ = policy.Decode(o.held) // With none, nothing is kept.
	for _, w := range o.p.workloads.byAllocation() {
		allocation, read := o.p.Node.Known(w.allocation)
		node.Workloads = append(node.Workloads, checks.Workload{Labels: w.labels, Checks: allocation.Exposure().Checks, Unread: !read})
	}
	if rules := checks.Rules(node); len(rules) > 0 {
		return rules.JSON()
	}
	return nil
}

// watch asks for a step when allocations come, go or change their checks. It makes no requests.
func (o *checkOpener) watch(ctx context.Context) error {
	for o.p.Config.AllowChecks && pause.For(ctx, reviewInterval) {
		o.mu.Lock()
		if !bytes.Equal(o.wanted(), o.held) {
			signal(o.due)
		}
		o.mu.Unlock()
	}
	return nil
}

// takeOwn takes a policy that the node has made itself out of what a sink found, and returns its rules.
func takeOwn(found *sink.Found, id string) (rules []byte) {
	isOwn := func(r policy.Record) bool { return r.ID == id }
	if i := slices.IndexFunc(found.Enforced, isOwn); i >= 0 {
		rules = found.Enforced[i].Rules
	}
	found.Enforced, found.Spare = slices.DeleteFunc(found.Enforced, isOwn), slices.DeleteFunc(found.Spare, isOwn)
	return rules
}

// withOwn adds the change of such a policy to a step. Nil rules stand for no policy.
func withOwn(step policy.Step, id string, from, to []byte) policy.Step {
	switch {
	case bytes.Equal(from, to):
	case to == nil:
		step.Remove = append(slices.Clip(step.Remove), id)
	default:
		step.Set = append(slices.Clip(step.Set), policy.Record{ID: id, Rules: to})
	}
	return step
}
