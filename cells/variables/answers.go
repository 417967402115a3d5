package variables

import (
	"context"
	"log/slog"
	"time"

	"github.com/cilium/hive/cell"

	"github.com/netreap/netreap/cells/leader"
	"github.com/netreap/netreap/pkg/keys"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/pause"
	"github.com/netreap/netreap/pkg/policy/rollout"
)

const (
	// answerGap is the pause between two rounds, each of which reads every node's report.
	answerGap = 300 * time.Millisecond
	// askWait bounds how long a change of ACLs goes unnoticed.
	askWait = time.Minute
)

// answerTeams is the duty that answers each namespace's keys.StatusAsk variable with what the nodes enforce.
// With a token that may not list those variables, it sees no question and no error.
func answerTeams(client *nomad.Client, log *slog.Logger) func(context.Context, *leader.Term, cell.Health) error {
	return func(ctx context.Context, term *leader.Term, health cell.Health) error {
		answerer := &rollout.Answerer{KV: term, Cluster: term.Cluster}
		var answered map[string]uint64
		for after := uint64(0); pause.For(ctx, answerGap); {
			listed, index, err := client.Variables(ctx, keys.StatusAsk, after, askWait)
			if err != nil {
				return err
			}
			asked, all := map[string]uint64{}, map[string]uint64{}
			for _, v := range listed {
				// The questions in the first list are not answered: whoever still waits for an earlier leader asks again.
				if all[v.Namespace+"/"+v.Path] = v.ModifyIndex; answered != nil && v.Path == keys.StatusAsk && answered[v.Namespace+"/"+v.Path] != v.ModifyIndex {
					asked[v.Namespace] = v.ModifyIndex
				}
			}
			var answers map[string]rollout.Answer
			if len(asked) > 0 {
				if answers, err = answerer.Answer(ctx, asked); err != nil {
					return err
				}
			}
			for namespace, answer := range answers {
				if err := client.PutVariable(ctx, namespace, keys.StatusAnswer, answer.Encode()); err != nil {
					log.Warn("Cannot tell a team what the nodes enforce", "namespace", namespace, "error", err)
				}
			}
			health.OK("Listening")
			answered, after = all, index
		}
		return nil
	}
}
