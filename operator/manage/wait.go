package manage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/netreap/netreap/operator/cli"
	"github.com/netreap/netreap/pkg/policy/catalog"
	"github.com/netreap/netreap/pkg/policy/rollout"
	"github.com/netreap/netreap/pkg/store"
)

// waiting is the flags of --wait.
type waiting struct {
	wait, ignoreSilent bool
	timeout            time.Duration
}

func waitingFlags(cmd *cobra.Command) *waiting {
	w, flags := &waiting{}, cmd.Flags()
	flags.BoolVar(&w.wait, "wait", false, "return only when every node enforces the policies")
	flags.DurationVar(&w.timeout, "timeout", time.Minute, "how long to --wait")
	flags.BoolVar(&w.ignoreSilent, "ignore-silent", false, "leave out the nodes whose operator is not reporting")
	return w
}

// await judges the nodes, and with --wait goes on until they all enforce the stored policies or cannot.
// With a plan, only its policies count. It may return the last judgement with an error.
func (w *waiting) await(ctx context.Context, cmd *cobra.Command, c *Connection, policies *Policies, plan *catalog.Plan) (*rollout.Enforcement, error) {
	var timeout time.Duration
	if w.wait {
		timeout = w.timeout
	}
	bar := newProgressBar(cmd)
	defer bar.clear()
	check := rollout.Check{Policies: policies, Plan: plan, IgnoreSilent: w.ignoreSilent}
	agents, err := c.Agents(ctx)
	if err == nil {
		check.KV, check.Cluster = agents, agents.Cluster
		var e *rollout.Enforcement
		if e, err = check.Await(ctx, timeout, bar.show); !errors.Is(err, store.ErrDenied) {
			return e, err
		}
	}
	if !c.asksLeader(policies) {
		return nil, err
	}
	return check.Ask(ctx, timeout, bar.show)
}

// asksLeader says whether the leader may answer through Nomad, where the kvstore is out of reach.
func (c *Connection) asksLeader(policies *Policies) bool {
	return policies.IsVariables() && c.kvstore == ""
}

// summary counts the nodes, and names each that does not enforce the policies.
func summary(e *rollout.Enforcement) string {
	var text strings.Builder
	fmt.Fprintf(&text, "enforced on %d of %d nodes\n", e.Enforcing, e.Total)
	if len(e.Nodes) == 0 {
		text.WriteString("  no node has reported: check --cluster-name and --kvstore\n")
	}
	for _, node := range e.Nodes {
		if node.State != rollout.Enforcing {
			reasons := []string{cmp.Or(node.Reason, string(node.State))}
			if node.State == rollout.Faulty {
				reasons = node.Errors()
			}
			for _, reason := range reasons {
				fmt.Fprintf(&text, "  %s: %s\n", cli.Text(node.Name), cli.Text(reason))
			}
		}
	}
	for _, u := range e.Unfinished {
		fmt.Fprintln(&text, u)
	}
	return text.String()
}
