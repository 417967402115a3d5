package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/netreap/netreap/pkg/pause"
)

const (
	// firstPoll leaves the agent time to enforce a change before it is asked about it.
	firstPoll = 50 * time.Millisecond
	lastPoll  = time.Second
	// patience is how long something may stay awaited before that is an error.
	patience = 10 * time.Second
)

// ErrOverdue is in Poll's error when it has waited too long.
var ErrOverdue = errors.New("after " + patience.String())

// Poll calls ask until that names nothing to wait for. If this takes too long, the error says what
// is still awaited. An answer may cost the agent much, so a slow one lengthens the next pause.
func Poll(ctx context.Context, ask func() (awaited string, err error)) error {
	start := time.Now()
	for gap := firstPoll; pause.For(ctx, gap); {
		asked := time.Now()
		awaited, err := ask()
		if err != nil || awaited == "" {
			return err
		}
		if time.Since(start) > patience {
			return fmt.Errorf("%w: %s", ErrOverdue, awaited)
		}
		gap = min(max(gap*3/2, time.Since(asked)), lastPoll)
	}
	return ctx.Err()
}

// EndpointBehind is Behind for the agent's present endpoints.
func (c *Client) EndpointBehind(ctx context.Context, revision uint64) (string, error) {
	endpoints, err := c.RestoredEndpoints(ctx)
	return Behind(endpoints, revision), err
}

// Behind names an endpoint whose datapath does not have that revision of the rules yet, or is empty.
func Behind(endpoints []Endpoint, revision uint64) string {
	for _, e := range endpoints {
		// An endpoint at revision 0 has no datapath yet, and is born with the current rules.
		born := e.PolicyRevision > 0 || e.State == StateRestoring
		// The revision of one that has failed still rises with changes that do not select it.
		if born && !e.Leaving() && (e.PolicyRevision < revision || e.State == StateFailed) {
			return fmt.Sprintf("endpoint %d (%s) does not enforce the current policies yet", e.ID, e.State)
		}
	}
	return ""
}
