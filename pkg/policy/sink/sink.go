// Package sink hands policies to a cilium-agent, one whole step at a time.
package sink

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/policy"
	"github.com/netreap/netreap/pkg/report"
	"github.com/netreap/netreap/pkg/store"
)

// listEvery is how often the agent's rules are read although its revision shows no change.
const listEvery = 5 * time.Minute

// quickEndpoints lists the endpoints, whose revisions can spare a sink the reading of all rules. It soon gives up, since no policy
// is delivered meanwhile: after a few slow lists, an agent's rate limit can hold the next one back for half a minute.
func quickEndpoints(ctx context.Context, client *agent.Client) ([]agent.Endpoint, error) {
	const patience = 2 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return client.RestoredEndpoints(ctx)
}

// kinds are the ways into an agent, the best first. Each returns nil for an agent that does not have it.
var kinds = []func(Node) Sink{
	newDirectory,
	newREST,
}

// Sink serves one run of the agent. Only Explains and a Receipt's function may be called while another call is running.
type Sink interface {
	// Name is the way of delivery, for the node's report.
	Name() string
	// Open finds out what the node enforces already. It must succeed before any other call.
	Open(ctx context.Context) (Found, error)
	// Apply makes the whole step, or none of it if it fails. full says that
	// the policies are then all that the sources hold. The error may be a *Rejected.
	Apply(ctx context.Context, step policy.Step, full bool) error
	// Tidy does the work that changes no policy, and so can wait until a step
	// has been reported. It also puts back what Recheck found changed.
	Tidy(ctx context.Context) error
	// Explains says whether the endpoints' revisions are those of rules that the sink knows of. It makes no request.
	Explains([]agent.Endpoint) bool
	// Recheck looks for what others have changed. It reads the agent's rules only if there is a sign of that, or seldom.
	Recheck(ctx context.Context) error
	// Receipt describes all that the agent has been given so far.
	Receipt() Receipt
}

// Node is where a sink works.
type Node struct {
	Client *agent.Client
	Agent  agent.Settings
	// Run is the run of the agent that Agent describes.
	Run agent.Run
	// Dir is the policy directory as this process sees it. It is written even if the agent does not read it.
	Dir string
	Log *slog.Logger
	// Found is told how the agent's rules differ from those that it was given, also when they do not.
	Found func(...report.Fault)

	// Last is what the agent's last run was given, and LastSink the sink that gave it, if this process saw one.
	Last     Found
	LastSink Sink
}

// Found is the policies on a node.
type Found struct {
	Enforced []policy.Record
	// Spare are last good versions that the agent lacks, and that may have been deleted since.
	Spare []policy.Record
	// Full says that Enforced is all that the sources hold, or once held.
	Full bool
}

// Receipt is a state that was handed to the agent.
type Receipt struct {
	// Full is as in Found.
	Full bool
	// Loaded waits until the agent has the state, and returns a revision of the agent's that includes it.
	Loaded func(context.Context) (revision uint64, err error)
}

// Rejected is a step that the agent would not take for some of its policies.
type Rejected struct {
	// Reasons are by policy ID.
	Reasons map[string]string
}

func (r *Rejected) Error() string {
	return fmt.Sprintf("the agent refuses %d policies", len(r.Reasons))
}

// For returns the best sink that the agent has.
func For(node Node) (Sink, error) {
	for _, kind := range kinds {
		if s := kind(node); s != nil {
			return s, nil
		}
	}
	return nil, fmt.Errorf("%w: Cilium %s takes policies only from a directory: start the agent with --static-cnp-path=%s",
		store.ErrSettings, node.Agent.Version, node.Dir)
}
