package endpoints

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/nomad"
	"github.com/netreap/netreap/pkg/workload"
)

func TestWhyUnlabelled(t *testing.T) {
	bare := agent.Endpoint{State: "ready", Identity: 5, Labels: []string{workload.LabelInit}}
	labelled := agent.Endpoint{State: "ready", Identity: 1234, Labels: []string{"netreap:nomad.job_id=web"}}
	waiting := agent.Endpoint{State: "waiting-for-identity", Identity: 5, Labels: labelled.Labels}
	away := errors.New("connection refused")
	for _, c := range []struct {
		endpoint agent.Endpoint
		failure  error
		cause    string
	}{
		{labelled, nil, ""},
		{labelled, away, ""},
		{bare, nomad.ErrNotFound, ""},
		{bare, away, "not been able to read it from Nomad"},
		{bare, fmt.Errorf("%w: timed out", errNoPolicies), "has not confirmed a full set of policies"},
		{bare, errNotTaken, "its traffic is dropped: the agent did not take the labels"},
		{labelled, workload.ErrTooLarge, "out of date: its meta is too large"},
		{waiting, nil, "gets no identity"},
	} {
		cause, remedy := whyUnlabelled(c.endpoint, c.failure)
		require.Contains(t, cause, c.cause)
		require.Equal(t, c.cause == "", cause == "", cause)
		require.Equal(t, c.cause == "", remedy == "", remedy)
	}
}
