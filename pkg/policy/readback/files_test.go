package readback

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netreap/netreap/pkg/agent"
	"github.com/netreap/netreap/pkg/policydir"
	"github.com/netreap/netreap/pkg/report"
)

func second(n int) time.Time { return time.Unix(1000+int64(n), 0) }

func written(count uint64, generations ...uint64) (w policydir.Written) {
	w.Count = count
	copy(w.Generations[:], generations)
	return w
}

func loaded(generations ...uint64) policydir.Loaded {
	return policydir.Loaded{Generations: written(0, generations...).Generations}
}

// host is the endpoints of a node with no workload.
func host(revision, computed uint64) []agent.Endpoint {
	return []agent.Endpoint{{ID: 1, State: agent.StateReady, Labels: []string{"reserved:host"}, PolicyRevision: revision, ComputedRevision: computed}}
}

func kinds(faults []report.Fault) (all []report.FaultKind) {
	for _, f := range faults {
		all = append(all, f.Kind)
	}
	return all
}

// counting has two files at generation 5, which the agent has had at revision 10 for long enough.
func counting(t *testing.T) *Files {
	f := &Files{Counts: true}
	f.TakeList(second(0), written(2, 5, 5), loaded(5, 5), 10)
	require.False(t, f.Counting(), "an import may still be queued")
	require.True(t, f.TakeEndpoints(second(2), written(2, 5, 5), host(10, 3)))
	require.True(t, f.Counting())
	return f
}

func TestTheRevisionConfirmsAFileOnlyIfNothingElseCanHaveRaisedIt(t *testing.T) {
	for name, c := range map[string]struct {
		written              policydir.Written
		endpoints            []agent.Endpoint
		explained, confirmed bool
	}{
		"the file is imported":          {written(3, 6, 5), host(11, 3), true, true},
		"not yet":                       {written(3, 6, 5), host(10, 3), true, false},
		"one of two files":              {written(4, 6, 6), host(11, 3), true, false},
		"another file too":              {written(3, 6, 5), host(12, 3), false, false},
		"a change of the agent's own":   {written(3, 6, 5), host(11, 11), false, false},
		"no endpoint of the host":       {written(3, 6, 5), []agent.Endpoint{{PolicyRevision: 11}}, false, false},
		"only a workload has it so far": {written(3, 6, 5), append(host(10, 3), agent.Endpoint{PolicyRevision: 11}), true, false},
	} {
		t.Run(name, func(t *testing.T) {
			f := counting(t)
			assert.Equal(t, c.explained, f.TakeEndpoints(second(3), c.written, c.endpoints))
			assert.Equal(t, c.confirmed, f.Loaded.Covers(c.written.Generations))
		})
	}
}

func TestTheRevisionIsNotTrustedOnOlderAgentsOrAfterASurprise(t *testing.T) {
	older := &Files{}
	for n := range 3 {
		older.TakeList(second(2*n), written(2, 5, 5), loaded(5, 5), 10)
	}
	require.False(t, older.TakeEndpoints(second(9), written(3, 6, 5), host(11, 3)))

	f := counting(t)
	f.TakeList(second(3), written(2, 5, 5), loaded(5, 5), 11)
	require.False(t, f.TakeEndpoints(second(3), written(3, 6, 5), host(12, 3)))
}

func TestLostFilesAreAFaultUntilTheAgentHasThemAgain(t *testing.T) {
	f := counting(t)
	require.Empty(t, f.Faults("/dir"))
	f.TakeList(second(3), written(2, 5, 5), loaded(5, 0), 11)
	require.Equal(t, []report.FaultKind{report.FaultRulesLost}, kinds(f.Faults("/dir")))
	require.Equal(t, written(0, 0, 5).Generations, f.ToRewrite(written(2, 5, 5)))

	f.TakeList(second(4), written(2, 5, 5), loaded(5, 5), 10)
	require.NotEmpty(t, f.Faults("/dir"), "an older answer must not clear it")
	f.TakeList(second(5), written(3, 5, 6), loaded(5, 6), 12)
	require.Empty(t, f.Faults("/dir"))
}

func TestAFileThatIsNotLoadedInTimeIsAFault(t *testing.T) {
	f := counting(t)
	f.TakeList(second(3), written(3, 6, 5), loaded(5, 5), 10)
	require.Empty(t, f.Faults("/dir"), "it is on its way")
	f.GiveUp(written(3, 6, 5).Generations)
	require.Equal(t, []report.FaultKind{report.FaultUnconfirmed}, kinds(f.Faults("/dir")))

	// The directory was replaced while no operator ran.
	late := &Files{AtStart: written(0, 5).Generations}
	late.TakeList(second(0), written(0, 5), loaded(), 12)
	late.GiveUp(late.AtStart)
	require.Equal(t, []report.FaultKind{report.FaultRulesLost}, kinds(late.Faults("/dir")))
}

func TestAnotherFileIsNamed(t *testing.T) {
	f, with := counting(t), loaded(5, 5)
	with.Others = []string{"by-hand.yaml"}
	f.TakeList(second(3), written(2, 5, 5), with, 11)
	faults := f.Faults("/dir")
	require.Equal(t, []report.FaultKind{report.FaultStrayRules}, kinds(faults))
	require.Equal(t, "/dir/by-hand.yaml", faults[0].Subject)
}
