//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/diagnose"
	"github.com/netreap/netreap/test/lab"
)

// finds says whether a finding of that check has the text in its subject or problem.
func (d doctorAnswer) finds(check diagnose.Check, text string) bool {
	return slices.ContainsFunc(d.Findings, func(f diagnose.Finding) bool {
		return f.Check == check && strings.Contains(f.Subject+f.Problem, text)
	})
}

func (s *site) awaitDoctor(t *testing.T, node *lab.Node, wanted func(doctorAnswer) bool) {
	t.Helper()
	awaitThat(t, "doctor", func() error {
		answer, _, err := answerOf[doctorAnswer](node.Netreap(t.Context(), "doctor", "-o", "json"))
		if err == nil && !wanted(answer) {
			return fmt.Errorf("it says %+v", answer)
		}
		return err
	})
}

// restartAgent starts a node's agent anew, with those flags besides the lab's.
func restartAgent(t *testing.T, node *lab.Node, flags ...string) {
	t.Helper()
	node.AgentFlags = flags
	require.NoError(t, node.UseAgent(node.Version))
	require.NoError(t, node.Agent.Restart(t.Context()))
}

// contextAfter is for a clean-up, which runs once the test's own context has ended.
func contextAfter(t *testing.T) context.Context { return context.WithoutCancel(t.Context()) }
