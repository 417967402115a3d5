package endpoints

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/netreap/netreap/cells/agent"
	"github.com/netreap/netreap/cells/nomad"
	"github.com/netreap/netreap/cells/policy"
	agentapi "github.com/netreap/netreap/pkg/agent"
	nomadapi "github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/workload"
)

// Labeller says which labels an allocation's endpoint gets.
type Labeller struct {
	config   Config
	agent    *agent.Agent
	client   *agentapi.Client
	node     *nomad.Node
	policies *policy.Policies
	log      *slog.Logger
	failures *failures
}

// failures has the error of the last attempt to label each allocation, if that failed.
type failures struct {
	mu           sync.Mutex
	byAllocation map[string]error
}

func newLabeller(config Config, a *agent.Agent, client *agentapi.Client, node *nomad.Node, policies *policy.Policies, log *slog.Logger) *Labeller {
	return &Labeller{config: config, agent: a, client: client, node: node, policies: policies, log: log, failures: &failures{byAllocation: map[string]error{}}}
}

// Grant is what an endpoint may be given now.
type Grant struct {
	Allocation nomadapi.Allocation
	Labels     []string
}

// Grant waits until the node may give labels, and returns those of one of its allocations.
func (l *Labeller) Grant(ctx context.Context, allocationID string) (Grant, error) {
	allocation, result, err := l.derive(ctx, allocationID)
	if err != nil {
		return Grant{}, err
	}
	return l.admit(ctx, allocationID, allocation, result)
}

// admit waits until the agent has the policies that those labels need. Labels that came sooner would leave the workload open.
func (l *Labeller) admit(ctx context.Context, allocationID string, allocation nomadapi.Allocation, result workload.Result) (Grant, error) {
	if err := l.policies.AwaitReady(ctx); err != nil {
		return Grant{}, err
	}
	if err := l.policies.Admit(ctx, allocationID, result.Labels); err != nil {
		return Grant{}, err
	}
	for _, reason := range result.LeftOut {
		l.log.Warn("Meta is no label", "namespace", allocation.Namespace, "job", allocation.Job.ID, "reason", reason)
	}
	return Grant{Allocation: allocation, Labels: result.Labels}, nil
}

// derive works out an allocation's labels, and hands its job's own policy to the node.
func (l *Labeller) derive(ctx context.Context, allocationID string) (nomadapi.Allocation, workload.Result, error) {
	allocation, err := l.node.Allocation(ctx, allocationID)
	if err != nil {
		return allocation, workload.Result{}, err
	}
	run, _, err := l.agent.Await(ctx)
	if err != nil {
		return allocation, workload.Result{}, fmt.Errorf("waiting for the agent: %w", err)
	}
	options := workload.Options{
		Filter: run.Filter, ShareRuns: l.config.ShareRunIdentity, Services: !run.Features.NoServices, Placement: allocation.Placement(), JobPolicies: run.JobPolicies.On(),
	}
	result, err := workload.Labels(allocation.Job, allocation.TaskGroup, options)
	if !options.JobPolicies {
		if _, has, _ := allocation.Job.OwnPolicy(allocation.TaskGroup); has {
			l.log.Warn("A job has the meta "+workload.MetaPolicy+", which is not enforced without --job-policies", "namespace", allocation.Namespace, "job", allocation.Job.ID)
		}
	} else if err == nil && workload.PolicyHash(result.Labels) != "" {
		err = l.policies.OwnPolicy(allocation, result.Labels, run, options)
	}
	return allocation, result, err
}

// label makes one endpoint's labels right. seen may be out of date.
func (l *Labeller) label(ctx context.Context, seen agentapi.Endpoint) error {
	allocation, want, err := l.derive(ctx, seen.ContainerID)
	switch {
	case errors.Is(err, nomadapi.ErrNotFound) && workload.Foreign(seen.Labels):
		// The endpoint belongs to another runtime, whose container IDs look like Nomad's.
		return nil
	case err != nil || workload.Matches(want.Labels, seen.Labels, seen.Ignored):
		return err
	}
	if !l.policies.Ready() {
		// The wait below can outlast unlabelledGrace, so the fault needs its cause now.
		l.noteOutcome(seen.ContainerID, errNoPolicies)
	}
	grant, err := l.admit(ctx, seen.ContainerID, allocation, want)
	if err != nil && !l.policies.Ready() {
		return fmt.Errorf("%w: %w", errNoPolicies, err)
	} else if err != nil {
		return err
	}
	if settled, err := l.settled(ctx, seen, grant); settled || err != nil {
		return err
	}
	// The agent's answer is no proof either way, so read the endpoint back.
	setErr := l.client.SetLabels(ctx, seen, grant.Labels)
	if settled, err := l.settled(ctx, seen, grant); !settled {
		return errors.Join(fmt.Errorf("%w %.1000s", errNotTaken, strings.Join(grant.Labels, " ")), setErr, err)
	}
	l.log.Info("Labelled an endpoint", "endpoint", seen.ID, "allocation", seen.ContainerID, "namespace", grant.Allocation.Namespace, "job", grant.Allocation.Job.ID)
	return nil
}

func (l *Labeller) noteOutcome(allocationID string, err error) {
	l.failures.mu.Lock()
	defer l.failures.mu.Unlock()
	if l.failures.byAllocation[allocationID] = err; err == nil {
		delete(l.failures.byAllocation, allocationID)
	}
}

// lastFailures returns the failures by allocation, and forgets those of the allocations that are gone.
func (l *Labeller) lastFailures(exists func(allocationID string) bool) map[string]error {
	l.failures.mu.Lock()
	defer l.failures.mu.Unlock()
	maps.DeleteFunc(l.failures.byAllocation, func(id string, _ error) bool { return !exists(id) })
	return maps.Clone(l.failures.byAllocation)
}

// settled says whether the endpoint has its labels, or is gone.
func (l *Labeller) settled(ctx context.Context, seen agentapi.Endpoint, grant Grant) (bool, error) {
	now, err := l.client.Endpoint(ctx, seen.ID)
	if agentapi.IsNotFound(err) {
		return l.gone(ctx, seen)
	} else if err != nil {
		return false, err
	}
	return now.ContainerID != seen.ContainerID || now.Leaving() || workload.Matches(grant.Labels, now.Labels, now.Ignored), nil
}

// gone checks a 404 against the agent's list. It fails while the agent restores its endpoints,
// since the agent also answers 404 for those that it has not restored yet.
func (l *Labeller) gone(ctx context.Context, seen agentapi.Endpoint) (bool, error) {
	all, err := l.client.RestoredEndpoints(ctx)
	if agentapi.Restoring(all) || slices.ContainsFunc(all, func(e agentapi.Endpoint) bool { return e.ContainerID == seen.ContainerID }) {
		err = agentapi.ErrStarting
	}
	return err == nil, err
}
