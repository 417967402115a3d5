package health

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cilium/hive"
	"github.com/cilium/hive/cell"
	"github.com/cilium/hive/job"
	"github.com/cilium/statedb"
	"github.com/stretchr/testify/require"
)

// module returns the health of a module named "policy", in a hive that is built as the operator's is.
func module(t testing.TB) (board *Board, health cell.Health) {
	options := hive.DefaultOptions()
	options.ModuleDecorators = cell.ModuleDecorators{ForModule}
	options.ModulePrivateProviders = cell.ModulePrivateProviders{
		func(registry job.Registry, health cell.Health) job.Group { return registry.NewGroup(health) },
	}
	h := hive.NewWithOptions(options, job.Cell, statedb.Cell, Cell,
		cell.Module("policy", "A module", cell.Invoke(func(b *Board, h cell.Health) { board, health = b, h })))
	log := slog.New(slog.DiscardHandler)
	require.NoError(t, h.Start(log, t.Context()))
	t.Cleanup(func() { require.NoError(t, h.Stop(log, context.Background())) })
	return board, health
}

func TestAStatusOutlastsItsMessages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		board, health := module(t)
		deliver := health.NewScope("job-deliver")
		deliver.OK("Running")
		time.Sleep(time.Minute)
		failed := time.Now()
		deliver.Degraded("Retrying", errors.New("no store"))
		require.Equal(t, []Status{{"policy.deliver", false, "Retrying: no store", failed, 1}}, board.Statuses())

		time.Sleep(time.Minute)
		deliver.Degraded("Held", nil)
		require.Equal(t, []Status{{"policy.deliver", false, "Held", failed, 2}}, board.Statuses())

		deliver.OK("Enforced")
		require.Equal(t, []Status{{"policy.deliver", true, "Enforced", time.Now(), 2}}, board.Statuses())
	})
}

func TestClosingAScopeLeavesItsNeighbours(t *testing.T) {
	board, health := module(t)
	names := func() (names []string) {
		for _, status := range board.Statuses() {
			names = append(names, fmt.Sprint(status.Name, " ", status.Failures))
		}
		return names
	}
	key, keys := health.NewScope("key"), health.NewScope("key-sources")
	for _, end := range []func(){key.Close, func() { key.Stopped("Done") }, key.Close} {
		for _, scope := range []cell.Health{keys, key, key.NewScope("watch")} {
			scope.Degraded("Retrying", nil)
		}
		require.Equal(t, "policy.key 1", names()[0], "a scope that was closed starts afresh")
		require.Equal(t, "policy.key.watch 1", names()[2])
		before := names()[1]
		end()
		require.Equal(t, []string{before}, names())
	}
}

func BenchmarkUpdate(b *testing.B) {
	_, health := module(b)
	for i := range 25 {
		health.NewScope(fmt.Sprint("other-", i)).OK("Running")
	}
	deliver := health.NewScope("job-deliver")
	b.ReportAllocs()
	for b.Loop() {
		deliver.OK("Enforced")
	}
}
