//go:build faults

package faults

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/test/lab"
)

// bound is how long convergence may take, from the end of a round's last fault.
const bound = 30 * time.Second

// guest is the job that a round starts, and the next one stops.
type guest struct {
	job   lab.Job
	alloc lab.Alloc
	// since is when its task was seen to run, and that of the guest before it to have ended.
	since time.Time
	// stops end the probes that watch it.
	stops []func()
}

// run plays the rounds. With stopAtBreach it returns as soon as the faults are over, if they broke something.
func (c *cluster) run(t *testing.T, rounds []round, stopAtBreach bool) *result {
	ctx := t.Context()
	// The nodes have yet to learn each other's identities. What is still wrong after that is for the probes to report.
	warm, cancel := context.WithTimeout(ctx, bound)
	defer cancel()
	_ = lab.Await(warm, "the first verdicts", func() error { return checkAll(c.standingProbes()) })
	defer c.watch(ctx, c.standingProbes()...)()
	defer c.watchStatus(ctx)()
	defer c.watchByName(ctx, warm)()

	var current, last guest
	defer func() { current.unwatch(); last.unwatch() }()
	for n, r := range rounds {
		name, started := fmt.Sprintf("round %d %v", n+1, r), time.Now()
		c.result.update(func() { c.result.round = name })
		c.noResolver.Store(r.takesAllOperators())
		last, current = current, guest{job: lab.Job{
			ID: fmt.Sprint("guest-", n+1), Service: fmt.Sprint("guest-", n+1), Namespace: namespace, Node: c.Nodes[r[0].node], Meta: map[string]string{"role": "guest"},
		}}
		over := make(chan struct{})
		var jobs errgroup.Group
		jobs.Go(func() error { return c.replaceGuest(ctx, r, over, &last, &current) })
		ended, err := c.play(ctx, r)
		close(over)
		c.auditLogs()
		if err != nil || (stopAtBreach && len(c.result.broken()) > 0) {
			require.NoError(t, errors.Join(err, jobs.Wait()), "%s\n%s", name, c.result)
			break
		}
		took, settled := c.settle(ctx, r, ended, jobs.Wait, &last, &current)
		c.audit(ctx)
		t.Logf("%s %s: lasted %.1f s, converged in %.1f s, broken so far: %q",
			started.Format(time.TimeOnly), name, ended.Sub(started).Seconds(), took.Seconds(), c.result.broken())
		if !settled {
			break
		}
		current.stops = append(current.stops, c.watch(ctx, c.guestProbes(current.alloc, true)...))
	}
	return c.result
}

// settle waits for the policies and then the jobs. The time that Nomad takes to start or stop a task does not count.
func (c *cluster) settle(ctx context.Context, r round, ended time.Time, started func() error, last, current *guest) (time.Duration, bool) {
	policies, ok := c.converge(ctx, ended, "the policies", func() error { return c.policiesConverged(ctx, r) })
	if err := started(); err != nil {
		c.result.breach(converges, "%v", err)
		return policies, false
	}
	if !ok {
		return policies, false
	}
	for _, exposed := range c.exposed {
		exposed.Store(nil)
	}
	if current.since.After(ended) {
		ended = current.since
	}
	jobs, ok := c.converge(ctx, ended, "the jobs", func() error {
		return errors.Join(c.jobsConverged(ctx, last, current), c.reachesByName(current.job.Service))
	})
	c.result.update(func() { c.result.settling = append(c.result.settling, max(policies, jobs)) })
	return max(policies, jobs), ok
}

// play injects a round's faults while policies change, and says when the last fault ended.
func (c *cluster) play(ctx context.Context, r round) (ended time.Time, err error) {
	var faults errgroup.Group
	for _, s := range r {
		faults.Go(func() error {
			pause.For(ctx, s.delay)
			if err := s.kind.inject(injection{c, s, c.Nodes[s.node], r}, ctx); err != nil {
				return fmt.Errorf("injecting %s: %w", s, err)
			}
			c.result.update(func() { c.result.injected[s.kind.name]++ })
			return nil
		})
	}
	churning, stop := context.WithCancel(ctx)
	var churn sync.WaitGroup
	churn.Go(func() {
		for pause.For(churning, churnInterval) {
			if c.policies.change(ctx, c.policies.edit) == nil {
				c.result.policyChanges.Add(1)
			}
		}
	})
	err = faults.Wait()
	ended = time.Now()
	stop()
	churn.Wait()
	c.result.update(func() { c.result.sizes[len(r)]++ })
	return ended, err
}

// replaceGuest stops the last guest and starts the next, just after the round's
// first fault has begun. over is closed when the round's faults have ended.
func (c *cluster) replaceGuest(ctx context.Context, r round, over <-chan struct{}, last, next *guest) error {
	pause.For(ctx, r[0].delay+time.Second/2)
	if r.has(restored) {
		// Cilium's agents can miss each other's identities across a restore.
		<-over
	}
	last.unwatch()
	err := lab.Await(ctx, "Nomad to take "+next.job.ID, func() error {
		if last.job.ID != "" {
			if err := c.StopJob(ctx, last.job); err != nil {
				return err
			}
		}
		return c.Submit(ctx, c.Spec(next.job))
	})
	if err != nil {
		return err
	}
	allocs, err := c.Allocs(ctx, next.job)
	if err != nil {
		return err
	}
	c.result.jobs.Add(1)
	next.alloc = allocs[0]
	// With its identity or without, it is never open.
	next.stops = append(next.stops, c.watch(ctx, c.guestProbes(next.alloc, false)...))
	err = c.awaitStopped(ctx, last.alloc)
	next.since = time.Now()
	return err
}

// awaitStopped waits until the allocation, if there is one, has no task left. Until then its endpoint must stay.
func (c *cluster) awaitStopped(ctx context.Context, alloc lab.Alloc) error {
	if alloc.ID == "" {
		return nil
	}
	return lab.Await(ctx, "Nomad to stop "+alloc.String(), func() error {
		now, _, err := c.Nomad.Allocations().Info(alloc.ID, (&nomad.QueryOptions{Namespace: namespace}).WithContext(ctx))
		if err == nil && !now.ClientTerminalStatus() {
			return errors.New("it is " + now.ClientStatus)
		}
		return err
	})
}

func (g *guest) unwatch() {
	for _, stop := range g.stops {
		stop()
	}
}
