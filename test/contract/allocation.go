package contract

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/nomad"
)

// Life is a running allocation whose main task has the meta tier=db, and the steps of its life.
type Life struct {
	Nomad      *nomad.Client
	Allocation string
	// MoveMeta submits the job with that meta on the group.
	MoveMeta func()
	// FailTask makes the main task fail for good. A poststop task then runs until EndPoststop.
	FailTask    func()
	EndPoststop func()
}

// RunLife takes the allocation through its steps, and sees each through blocking queries.
func RunLife(t *testing.T, life Life) {
	now, err := life.Nomad.Allocation(t.Context(), life.Allocation)
	require.NoError(t, err)
	require.Empty(t, now.Job.MergedMeta(now.TaskGroup))
	require.True(t, now.LabelsCanChange())
	follow := func(step func(), until func() bool) {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		for step(); !until(); {
			last := now.ModifyIndex
			now, err = life.Nomad.AllocationAfter(ctx, life.Allocation, last)
			require.NoError(t, err)
			require.Greater(t, now.ModifyIndex, last)
		}
	}

	// At rest, a query waits.
	eventually(t, func(c *assert.CollectT) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		next, err := life.Nomad.AllocationAfter(ctx, life.Allocation, now.ModifyIndex)
		if err == nil {
			now = next
		}
		require.ErrorIs(c, err, context.DeadlineExceeded)
	})

	follow(life.MoveMeta, func() bool { return now.Job.MergedMeta(now.TaskGroup)["tier"] == "db" })
	require.True(t, now.LabelsCanChange(), "it was replaced, not updated in place")

	follow(life.FailTask, func() bool { return now.TaskStates["poststop"].State == "running" })
	require.Equal(t, "failed", now.ClientStatus)
	require.False(t, now.Ended())
	require.False(t, now.LabelsCanChange())

	follow(life.EndPoststop, func() bool { return now.Ended() })
}
