package policy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"time"

	"github.com/cilium/hive/cell"

	"github.com/netreap/netreap/cells/internal/loop"
	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/policydir"
	"github.com/netreap/netreap/pkg/report"
)

const (
	// firstPoll leaves the agent time to enforce a change before it is asked about it.
	firstPoll = 50 * time.Millisecond
	lastPoll  = time.Second
	// patience is how long a delivery may stay unconfirmed before that is reported.
	patience = 10 * time.Second
)

var errSuperseded = errors.New("there is a newer delivery")

// confirmer remembers what the agent has shown, so that an unchanged delivery costs it nothing.
type confirmer struct {
	*session
	seen               policydir.Marks
	revision, realised uint64
}

// confirm follows the deliveries. Nothing acknowledges a file, and a rule in
// the agent is not yet in the datapath, so it asks.
func (s *session) confirm(ctx context.Context) error {
	c := &confirmer{session: s}
	return loop.Retry(ctx, s.log, s.health.NewScope("confirm"), func(ctx context.Context, health cell.Health) error {
		for {
			d, newer, err := s.delivered.Await(ctx)
			if err != nil {
				return err
			}
			switch err := c.confirmOne(ctx, d, newer); {
			case errors.Is(err, errSuperseded):
			case err != nil:
				return err
			default:
				health.OK("Enforced")
			}
			select {
			case <-newer:
			case <-ctx.Done():
				return nil
			}
		}
	})
}

func (c *confirmer) confirmOne(ctx context.Context, d delivery, newer <-chan struct{}) error {
	c.revision = max(c.revision, d.revision)
	if c.agent.ReadsDirectory && !c.seen.Covers(d.marks) {
		if err := poll(ctx, func() (string, error) { return c.awaitedFiles(ctx, d.marks) }); err != nil {
			return err
		}
	}
	if ready, _, _ := c.ready.Get(); d.full && ready != c.agent.ID {
		c.log.Info("The agent has a full set of policies", "policies", d.policies)
		c.ready.Set(c.agent.ID)
	}
	c.loaded.Set(d.sequence)
	c.Report.Update(func(n *report.Node) {
		n.Policies, n.Problems, n.ProblemCount = d.policies, d.problems[:min(len(d.problems), report.MaxProblems)], len(d.problems)
	})

	if c.realised < c.revision {
		err := poll(ctx, func() (string, error) {
			awaited, err := c.awaitedEndpoint(ctx)
			select {
			case <-newer:
				if awaited != "" {
					// One stuck endpoint must not hold up the removals that wait on loaded.
					return awaited, errSuperseded
				}
			default:
			}
			return awaited, err
		})
		if err != nil {
			return err
		}
		c.realised = c.revision
	}
	c.lag.enforced(d.at)
	c.Report.Update(func(n *report.Node) {
		sources := map[string]report.Source{}
		maps.Copy(sources, n.Sources)
		for name, source := range d.sources {
			// A revision can move with no change, and that is not worth a write from every node.
			if sources[name].Digest != source.Digest || sources[name].Values != source.Values {
				sources[name] = source
			}
		}
		n.Sources = sources
	})
	return nil
}

func (c *confirmer) awaitedFiles(ctx context.Context, want policydir.Marks) (string, error) {
	var seen policydir.Marks
	revision, err := c.Client.ScanRules(ctx, func(r io.Reader) (err error) {
		seen, err = policydir.ScanMarks(r)
		return err
	})
	if err != nil {
		return "", err
	}
	c.seen, c.revision = seen, revision
	if !seen.Covers(want) {
		return fmt.Sprintf("the agent has not loaded the files in %s: check that this is the directory it knows as its --static-cnp-path, and set --policy-dir if not", c.agent.PolicyDir), nil
	}
	return "", nil
}

func (c *confirmer) awaitedEndpoint(ctx context.Context) (string, error) {
	endpoints, err := c.Client.Endpoints(ctx)
	for _, e := range endpoints {
		// An endpoint at revision 0 has no datapath yet, and is born with the current rules.
		if e.PolicyRevision < c.revision && !e.Leaving() && (e.PolicyRevision > 0 || e.State == "restoring") {
			return fmt.Sprintf("endpoint %d (%s) does not enforce the current policies yet", e.ID, e.State), nil
		}
	}
	return "", err
}

// poll asks until nothing is awaited. An answer may be heavy, so the pause follows its cost.
func poll(ctx context.Context, ask func() (awaited string, err error)) error {
	start := time.Now()
	for gap := firstPoll; pause.For(ctx, gap); {
		asked := time.Now()
		awaited, err := ask()
		if err != nil || awaited == "" {
			return err
		}
		if time.Since(start) > patience {
			return errors.New(awaited)
		}
		gap = min(max(gap*3/2, time.Since(asked)), lastPoll)
	}
	return ctx.Err()
}
