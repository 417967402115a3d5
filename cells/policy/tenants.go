package policy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/netreap/netreap/cells/agent"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/policy/jobpolicy"
	"github.com/netreap/netreap/pkg/workload"
)

const (
	// grantedFor is how long an allocation's rules wait for its endpoint, which a busy agent can take minutes to create.
	grantedFor = 10 * time.Minute
	// goneFor is how long they stay after the endpoint has gone.
	goneFor = 5 * time.Second
)

// tenants are the allocations that have an endpoint on the node, or are about to. They outlive a run of the agent.
type tenants struct {
	mu sync.Mutex
	// all is by allocation, and the hash of its policy.
	all map[[2]string]*tenant
}

type tenant struct {
	labelled
	// policy is nil if it has none, or that has not been read.
	policy *jobpolicy.Policy
	until  time.Time
}

func (t *tenants) keep(w labelled, own *jobpolicy.Policy, until time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.all == nil {
		t.all = map[[2]string]*tenant{}
	}
	key := [2]string{w.allocation, workload.PolicyHash(w.labels)}
	if before := t.all[key]; own == nil && before != nil {
		own = before.policy
	}
	t.all[key] = &tenant{w, own, until}
}

// list renews the tenants that have one of the endpoints, drops those that have expired, and returns the rest.
func (t *tenants) list(endpoints []labelled, now time.Time) (all []tenant) {
	for _, w := range endpoints {
		t.keep(w, nil, now.Add(goneFor))
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.all, func(_ [2]string, one *tenant) bool { return now.After(one.until) })
	for _, one := range t.all {
		all = append(all, *one)
	}
	return all
}

// OwnPolicy fails with workload.ErrBadPolicy if an allocation has a policy in its meta that the node cannot enforce.
// Otherwise the node has that policy from now on, for as long as the allocation has those labels.
func (p *Policies) OwnPolicy(a nomad.Allocation, labels []string, run agent.Run, options workload.Options) error {
	own, _, err := jobpolicy.Of(a.Job, a.TaskGroup, options, run.Features)
	if err != nil || own == nil {
		return err
	}
	rules, _ := policy.Decode(own.Rules) // They were encoded by this program.
	if !run.JobPolicies.Has(a.Namespace) {
		return fmt.Errorf("%w: the operator's --job-policies does not name the namespace %q", workload.ErrBadPolicy, a.Namespace)
	} else if void, found := rules.Void(policy.Switches{SCTP: run.SCTP, Drops: droppedLabels(run)}); found {
		return fmt.Errorf("%w: %s; %s", workload.ErrBadPolicy, void.Cause, void.Remedy)
	}
	p.tenants.keep(labelled{a.ID, labels}, own, time.Now().Add(grantedFor))
	return nil
}

// admitOwn waits until the agent has the rules that depend on an allocation, so that they hold from its first packet.
func (p *Policies) admitOwn(ctx context.Context, w labelled) error {
	p.tenants.keep(w, nil, time.Now().Add(grantedFor))
	for {
		o, restarted, err := p.own.Await(ctx)
		if err != nil {
			return err
		}
		_, _, changed := o.delivered.Get()
		if p.workloads.known() && !o.outdated() {
			return o.confirm(ctx, workload.PolicyHash(w.labels))
		}
		select {
		case <-changed:
		case <-restarted:
		case <-time.After(reviewInterval):
		case <-ctx.Done():
			return errors.New("the agent does not have the rules of its job or its ports yet")
		}
	}
}

func (o *ownRules) confirm(ctx context.Context, hash string) (err error) {
	o.mu.Lock()
	held, _, _ := o.delivered.Get()
	if o.rejected[hash] != "" {
		err = fmt.Errorf("%w: the agent refuses it: %s", workload.ErrBadPolicy, o.rejected[hash])
	}
	o.mu.Unlock()
	if err == nil && len(held.rules) > 0 && held.loaded != nil {
		_, err = held.loaded(ctx)
	}
	return err
}
