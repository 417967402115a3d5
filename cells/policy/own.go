package policy

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/netreap/netreap/cells/agent"
	"github.com/netreap/netreap/pkg/latest"
	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/jobpolicy"
	"github.com/netreap/netreap/pkg/policy/portlabels"
	"github.com/netreap/netreap/pkg/policy/sink"
	"github.com/netreap/netreap/pkg/workload"
)

// ownRules is a sink that adds what depends on the node's allocations: the policies in their
// jobs' meta, and the ports that rules name by label. Each goes in the step of a change that calls for it.
type ownRules struct {
	sink.Sink
	p   *Policies
	run agent.Run
	// due asks the deliverer for a step, although no policy has changed.
	due chan<- struct{}
	// delivered is what the sink has taken.
	delivered latest.Value[deliveredOwn]

	mu sync.Mutex
	// labelled has the stored policies' rules that name ports by label, by policy ID.
	labelled map[string]policy.Rules
	// rejected has the agent's reason for each job's policy that it would not take, by hash.
	rejected map[string]string
}

type deliveredOwn struct {
	// rules are by ID.
	rules  map[string][]byte
	loaded func(context.Context) (uint64, error)
}

func newOwnRules(p *Policies, run agent.Run, target sink.Sink, due chan<- struct{}) *ownRules {
	return &ownRules{Sink: target, p: p, run: run, due: due, labelled: map[string]policy.Rules{}, rejected: map[string]string{}}
}

// Open keeps its own policies out of what it finds, since no source has them.
func (o *ownRules) Open(ctx context.Context) (sink.Found, error) {
	found, err := o.Sink.Open(ctx)
	if err != nil {
		return found, err
	}
	held := deliveredOwn{rules: map[string][]byte{}}
	for _, record := range slices.Concat(found.Enforced, found.Spare) {
		if _, isJobs := jobpolicy.FromRecord(record); isJobs || record.ID == portlabels.ID {
			if rules := takeOwn(&found, record.ID); rules != nil {
				held.rules[record.ID] = rules
			}
		}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.labelled = withLabelled(nil, policy.Step{Set: found.Enforced})
	o.delivered.Set(held)
	o.p.own.Set(o)
	return found, nil
}

// withLabelled returns the policies that name ports by label, as they are after step. It does not change before.
func withLabelled(before map[string]policy.Rules, step policy.Step) map[string]policy.Rules {
	after := map[string]policy.Rules{}
	maps.Copy(after, before)
	for _, id := range step.Remove {
		delete(after, id)
	}
	for _, record := range step.Set {
		if delete(after, record.ID); policy.MayHavePortLabels(record.Rules) {
			after[record.ID], _ = policy.Decode(record.Rules) // They were encoded by this program.
		}
	}
	return after
}

// records are its policies as the sink has them.
func (o *ownRules) records() (records []policy.Record) {
	held, _, _ := o.delivered.Get()
	for _, id := range slices.Sorted(maps.Keys(held.rules)) {
		records = append(records, policy.Record{ID: id, Rules: held.rules[id]})
	}
	return records
}

func (o *ownRules) Apply(ctx context.Context, step policy.Step, full bool) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	labelled := withLabelled(o.labelled, step)
	if len(labelled) > 0 && !o.p.workloads.known() {
		o.p.listEndpoints(ctx)
	}
	for {
		held, _, _ := o.delivered.Get()
		wanted, whole := o.wanted(labelled), step
		for _, id := range union(slices.Collect(maps.Keys(held.rules)), slices.Collect(maps.Keys(wanted))) {
			whole = withOwn(whole, id, held.rules[id], wanted[id])
		}
		err := o.Sink.Apply(ctx, whole, full)
		if err == nil {
			o.labelled = labelled
			o.delivered.Set(deliveredOwn{wanted, o.Sink.Receipt().Loaded})
		}
		if !o.takeRejections(err) {
			return err
		}
	}
}

// takeRejections keeps a job's policy that the agent will not take from holding up any other.
func (o *ownRules) takeRejections(err error) (news bool) {
	if rejected, is := errors.AsType[*sink.Rejected](err); is {
		for id, reason := range rejected.Reasons {
			if own, isJobs := jobpolicy.FromRecord(policy.Record{ID: id}); isJobs && o.rejected[own.Hash] == "" {
				o.rejected[own.Hash], news = reason, true
			}
		}
	}
	return news
}

// wanted returns the rules that the node's own policies should have now, by ID.
// It changes nothing until the endpoints are known. The caller holds the lock.
func (o *ownRules) wanted(stored map[string]policy.Rules) map[string][]byte {
	held, _, _ := o.delivered.Get()
	if !o.p.workloads.known() {
		return held.rules
	}
	wanted := map[string][]byte{}
	running := o.p.workloads.running()
	present := o.p.tenants.list(running, time.Now())
	if len(stored)+len(held.rules) == 0 && !slices.ContainsFunc(present, func(t tenant) bool { return workload.PolicyHash(t.labels) != "" }) {
		return wanted
	}
	byHash := map[string]jobpolicy.Policy{}
	for id, rules := range held.rules {
		if own, isJobs := jobpolicy.FromRecord(policy.Record{ID: id, Rules: rules}); isJobs {
			byHash[own.Hash] = own
		}
	}
	var workloads []portlabels.Workload
	var unread bool
	owned := map[string]jobpolicy.Policy{}
	for _, t := range present {
		allocation, read := o.p.Node.Known(t.allocation)
		workloads = append(workloads, portlabels.Workload{Labels: t.labels, Exposure: allocation.Exposure()})
		unread = unread || !read && slices.ContainsFunc(running, func(w labelled) bool { return w.allocation == t.allocation })
		hash := workload.PolicyHash(t.labels)
		if hash != "" && t.policy != nil && o.rejected[hash] == "" {
			owned[hash] = *t.policy
		} else if own, has := byHash[hash]; hash != "" && owned[hash].Rules == nil {
			if owned[hash] = own; !has || o.rejected[hash] != "" {
				owned[hash] = jobpolicy.Closed(t.labels)
			}
		}
	}
	var step policy.Step
	for _, own := range owned {
		record := own.Record()
		step.Set, wanted[record.ID] = append(step.Set, record), record.Rules
	}
	var ports policy.Rules
	all := withLabelled(stored, step)
	for _, id := range slices.Sorted(maps.Keys(all)) {
		ports = append(ports, portlabels.Resolve(all[id], workloads, o.run.Features)...)
	}
	if unread {
		// Some allocation has not been read from Nomad yet. The present rules may have its ports, so they all stay.
		before, _ := policy.Decode(held.rules[portlabels.ID]) // With none, nothing is kept.
		ports = append(ports, before.Without(ports)...)
	}
	if len(ports) > 0 {
		wanted[portlabels.ID] = ports.JSON()
	}
	return wanted
}

// outdated says whether the sink lacks what is wanted, and if so asks for a step.
func (o *ownRules) outdated() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	held, _, _ := o.delivered.Get()
	differs := !maps.EqualFunc(o.wanted(o.labelled), held.rules, bytes.Equal)
	if differs {
		signal(o.due)
	}
	return differs
}

// watch asks for a step when allocations come or go. It makes no requests.
func (o *ownRules) watch(ctx context.Context) error {
	for pause.For(ctx, reviewInterval) {
		o.outdated()
	}
	return nil
}
