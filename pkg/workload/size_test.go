package workload

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLongValuesAreLeftOutOnlyPastTheLimit(t *testing.T) {
	longest := strings.Repeat("v", 63)
	withPadding := func(bytes int) Result {
		return derive(t, Job{ID: "web", Meta: map[string]string{"pad": strings.Repeat("x", bytes), "tier": longest}}, Options{})
	}
	room := MaxLabelBytes - size(withPadding(1).Labels) + 1
	require.Empty(t, withPadding(room).LeftOut)

	past := withPadding(room + 1)
	require.Equal(t, []string{
		"netreap:nomad.job_id=web", "netreap:nomad.namespace=shop", "netreap:nomad.task_group_id=main", "nomad:pad=" + Omitted, "nomad:tier=" + longest,
	}, past.Labels)
	require.Len(t, past.LeftOut, 1)
	require.Contains(t, past.LeftOut[0], `the values of meta ["pad"] are left out`)
	require.NotEmpty(t, Unselectable("nomad:pad="+Omitted), "a selector could tell the stand-in from the value")
	require.NotEmpty(t, Unselectable("nomad:pad="+longest+"v"), "a selector could name a value that is left out")
}

func TestPaddingPushesOutNoLabelThatAPolicyCanSelect(t *testing.T) {
	meta := map[string]string{}
	for n := range 4000 {
		meta[fmt.Sprintf("k%060d", n)] = strings.Repeat("v", 60)
	}
	_, err := Labels(Job{ID: "web", Meta: meta, TaskGroups: []Group{{Name: "main"}}}, "main", Options{})
	require.ErrorIs(t, err, ErrTooLarge)
}
