package guard

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// withEvidence is a guard for which all items are Dead but those named.
func withEvidence(except map[string]Evidence) *Guard {
	g := newGuard()
	g.Evidence = func(item Item) Evidence {
		if evidence, named := except[item.Name]; named {
			return evidence
		}
		return Dead
	}
	return g
}

func TestWhatIsProvenDeadGoesInAnyNumberAfterItsGrace(t *testing.T) {
	g := withEvidence(nil)
	require.Empty(t, g.Judge(at(0), items(1700), 1703))
	require.Empty(t, g.Judge(at(9), items(1700), 1703))
	require.Len(t, g.Judge(at(10), items(1700), 1703), 1700)
	require.Nil(t, g.Hold())
}

func TestWhatIsProvenDeadDoesNotLiftTheLimitForTheRest(t *testing.T) {
	except := map[string]Evidence{}
	for _, item := range items(11) {
		except[item.Name] = Unproven
	}
	g := withEvidence(except)
	g.Judge(at(0), items(100), 105)
	require.Equal(t, items(100)[11:], g.Judge(at(10), items(100), 105))
	require.Equal(t, 11, g.Hold().Count)

	clear(except)
	require.Empty(t, g.Judge(at(11), items(11), 16), "new evidence starts the grace period again")
	require.Nil(t, g.Hold(), "proof ends a hold")
	require.Len(t, g.Judge(at(21), items(11), 16), 11)
}

func TestWhatIsSparedCountsTowardsTheLimit(t *testing.T) {
	g := newGuard()
	g.Spared = 10
	g.Judge(at(0), items(1), 12)
	require.Empty(t, g.Judge(at(10), items(1), 12))
	require.NotNil(t, g.Hold())
}

func TestOneItemInUseStopsAll(t *testing.T) {
	held := func(t *testing.T) *Guard {
		g := withEvidence(map[string]Evidence{"0": InUse, "1": Unproven})
		g.Judge(at(0), items(3), 100)
		require.Empty(t, g.Judge(at(10), items(3), 100))
		require.Nil(t, g.Hold(), "the second source may only be late")
		require.Empty(t, g.Judge(at(30), items(3), 100))
		require.Equal(t, 3, g.Hold().Count)
		require.Contains(t, g.Hold().Reason, "in use")
		return g
	}
	t.Run("until it looks alive again", func(t *testing.T) {
		g := held(t)
		require.Equal(t, items(3)[2:], g.Judge(at(31), items(3)[2:], 100))
		require.Nil(t, g.Hold())
	})
	t.Run("and a release spares it", func(t *testing.T) {
		g := held(t)
		g.Release()
		require.Equal(t, items(3)[1:], g.Judge(at(31), items(3), 100))
		require.Nil(t, g.Hold())
	})
}
