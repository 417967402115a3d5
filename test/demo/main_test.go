package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheDemoPlaysOnTheSimulatedNode(t *testing.T) {
	s, err := simulatedStage()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.close()) })
	require.NoError(t, play(t.Context(), s))
}
