package policy

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/cilium/hive/cell"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/latest"
	"github.com/netreap/netreap/pkg/policy/sink"
	"github.com/netreap/netreap/pkg/report"
)

var errSuperseded = errors.New("there is a newer delivery")

// delivery is a state that was handed to the agent, and is yet to be confirmed.
type delivery struct {
	sink.Receipt
	// at is when the changes in it were seen, and sources are the states that it reflects. Both are unset while a change fails.
	at       time.Time
	sources  map[string]report.Source
	policies int
	problems []report.Problem
	instead  map[string]json.RawMessage
	// caughtUp is false while the agent may have only what it had before the node was away, which is not enough for labels.
	caughtUp bool
	// steps counts the steps that were made up to this delivery.
	steps uint64
}

// verifier reports a delivery once the agent shows it. A rule in the agent is not yet in the datapath, so it asks for both.
type verifier struct {
	*Policies
	agent      agent.Run
	reader     *reader
	deliveries *latest.Value[delivery]
	// realised is the revision that every endpoint has shown, so that an unchanged delivery costs the agent nothing.
	realised uint64
}

func (v *verifier) run(ctx context.Context, health cell.Health) error {
	for {
		d, newer, err := v.deliveries.Await(ctx)
		if err != nil {
			return err
		}
		switch err := v.verify(ctx, d, newer); {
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
}

func (v *verifier) verify(ctx context.Context, d delivery, newer <-chan struct{}) error {
	revision, err := d.Loaded(ctx)
	if err != nil {
		return err
	}
	if ready, _, _ := v.ready.Get(); d.Full && d.caughtUp && ready.run != v.agent {
		v.Log.Info("The agent has a full set of policies", "policies", d.policies)
		v.ready.Update(func(ready *readiness) { ready.run = v.agent })
	}
	v.Report.Update(d.reportLoaded)
	if err := v.awaitEndpoints(ctx, revision, newer); err != nil {
		return err
	}
	if ready, _, _ := v.ready.Get(); ready.lost {
		// A delivery follows once the rules are back.
		return errSuperseded
	}
	v.lag.enforced(d.at)
	v.steps.logEnforced(v.Log, d.steps)
	v.Report.Update(d.reportEnforced)
	return nil
}

// reportLoaded updates the report once the agent has the delivery, although its endpoints may not enforce it yet.
func (d delivery) reportLoaded(n *report.Node) {
	listed := d.problems[:min(len(d.problems), report.MaxProblems)]
	sameProblems := slices.Equal(listed, n.Problems)
	n.Policies, n.Problems, n.ProblemCount, n.Instead = d.policies, listed, len(d.problems), d.instead
	// An old digest is withdrawn, or readers could take it for the present state: the store
	// can return to that digest, and a problem can end without changing it.
	withdraw(n, func(name string) bool {
		_, applied := d.sources[name]
		return !applied || !sameProblems
	})
}

// withdrawDigests clears the report's digests, so that the node no longer claims to enforce any state of its sources.
func withdrawDigests(n *report.Node) { withdraw(n, func(string) bool { return true }) }

func withdraw(n *report.Node, which func(source string) bool) {
	n.Sources = maps.Clone(n.Sources)
	for name, source := range n.Sources {
		if which(name) {
			source.Digest, source.Values = "", ""
			n.Sources[name] = source
		}
	}
}

func (d delivery) reportEnforced(n *report.Node) {
	sources := map[string]report.Source{}
	maps.Copy(sources, n.Sources)
	for name, source := range d.sources {
		// A store's revision can move while no policy changes, which is not worth a write from every node.
		// It matters only during an unfinished change, when it tells which journal the node has seen.
		unfinished := slices.ContainsFunc(d.problems, func(p report.Problem) bool { return p.Source == name && p.Key == source.Prefix })
		if old := sources[name]; unfinished || old.Digest != source.Digest || old.Values != source.Values {
			sources[name] = source
		}
	}
	n.Sources = sources
}

func (v *verifier) awaitEndpoints(ctx context.Context, revision uint64, newer <-chan struct{}) error {
	if v.realised >= revision {
		return nil
	}
	err := agent.Poll(ctx, func() (string, error) {
		endpoints, err := v.reader.look(ctx)
		behind := agent.Behind(endpoints, revision)
		select {
		case <-newer:
			if behind != "" {
				// One stuck endpoint must not keep the next delivery's problems out of the report.
				return behind, errSuperseded
			}
		default:
		}
		return behind, err
	})
	if err == nil {
		v.realised = revision
	}
	return err
}
