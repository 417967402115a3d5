package rollout

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/store"
)

const (
	// A question is put again after askAgain, in case a leader has only just begun to listen, and given up after leastPatience.
	askAgain      = 2 * time.Second
	leastPatience = 10 * time.Second
	lookInterval  = 100 * time.Millisecond
)

var errNoAnswer = errors.New("no leader answers in Nomad, so it is not known what the nodes enforce: " +
	"an operator must run, with --nomad-variables and the rights in this release's nomad/acl/nomad.hcl; or give --kvstore")

// Ask is Await for Nomad Variables, with no KV: it asks the leader through Nomad.
func (c Check) Ask(ctx context.Context, timeout time.Duration, show func(*Enforcement)) (*Enforcement, error) {
	wanted, err := c.listVariables(ctx)
	if err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(timeout); ; {
		answer, err := c.askOnce(ctx, max(time.Until(deadline), leastPatience))
		var mirrored bool
		if err == nil {
			mirrored, err = wanted.areAmong(ctx, answer.Mirrored)
		}
		if err != nil {
			return nil, err
		}
		e := c.narrow(answer.Enforcement, mirrored)
		if show(e); e.settled() || !time.Now().Before(deadline) {
			return e, c.addUnmirroredChanges(ctx, e)
		}
	}
}

func (c Check) askOnce(ctx context.Context, patience time.Duration) (Answer, error) {
	variables := c.Policies.Store
	var first uint64
	var asked time.Time
	for end := time.Now().Add(patience); time.Now().Before(end); {
		if time.Since(asked) >= askAgain {
			err := variables.Commit(ctx, nil, []store.Op{{Key: keys.StatusAsk, Value: []byte(rand.Text())}})
			var question store.Entry
			if err == nil {
				question, err = variables.Get(ctx, keys.StatusAsk)
			}
			if err != nil {
				return Answer{}, fmt.Errorf("asking the leader what the nodes enforce: %w", err)
			}
			first, asked = cmp.Or(first, question.Revision), time.Now()
		}
		if !pause.For(ctx, lookInterval) {
			return Answer{}, ctx.Err()
		}
		entry, err := variables.Get(ctx, keys.StatusAnswer)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return Answer{}, err
		}
		if answer, err := decodeAnswer(entry.Value); err == nil && answer.Asked >= first && entry.Revision > first {
			return answer, nil
		}
	}
	return Answer{}, errNoAnswer
}

// narrow turns the leader's answer about the whole namespace into one about the policies in question.
func (c Check) narrow(e Enforcement, mirrored bool) *Enforcement {
	g := goal{keys: keysOf(c.Plan, "")}
	e.Nodes = slices.Clone(e.Nodes)
	for i := range e.Nodes {
		switch node := &e.Nodes[i]; {
		case node.State == Silent && c.IgnoreSilent:
			e.Total--
		case node.State != Enforcing && node.State != Refusing:
		case !mirrored:
			node.State, node.Reason = Behind, "the leader has not mirrored the variables yet"
		case node.State == Refusing:
			if node.Reason = g.refusals(node.Node, ""); node.Reason == "" {
				node.State = Enforcing
				e.Enforcing++
			}
		}
	}
	if !mirrored {
		e.Enforcing = 0
	}
	e.Complete = mirrored && (e.Complete || e.Total > 0 && e.Enforcing == e.Total)
	return &e
}
