package guard

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func items(n int) (list []Item) {
	for i := range n {
		list = append(list, Item{Name: fmt.Sprint(i), Version: 1})
	}
	return list
}

func at(seconds int) time.Time { return time.Unix(int64(1000+seconds), 0) }

func newGuard() *Guard {
	return &Guard{Kind: "things", Grace: 10 * time.Second, Limit: Limit{Count: 10, Percent: 50}}
}

func TestTheLimitNeedsBothCountAndShare(t *testing.T) {
	for _, c := range []struct {
		dead, total int
		held        bool
	}{{10, 10, false}, {11, 22, false}, {11, 21, true}, {500, 1000, false}, {501, 1000, true}} {
		g := newGuard()
		require.Empty(t, g.Judge(at(0), items(c.dead), c.total))
		require.Empty(t, g.Judge(at(9), items(c.dead), c.total))
		due := g.Judge(at(10), items(c.dead), c.total)
		require.Equal(t, c.held, g.Hold() != nil, "%+v", c)
		require.Equal(t, c.held, len(due) == 0, "%+v", c)
	}
}

func TestGraceStartsAgain(t *testing.T) {
	for name, disturb := range map[string]func(*Guard){
		"seen alive":  func(g *Guard) { g.Judge(at(5), nil, 1) },
		"rewritten":   func(g *Guard) { g.Judge(at(5), []Item{{Name: "0", Version: 2}}, 1) },
		"failed look": (*Guard).Interrupt,
	} {
		g := newGuard()
		g.Judge(at(0), items(1), 1)
		disturb(g)
		require.Empty(t, g.Judge(at(10), items(1), 1), name)
		require.Equal(t, items(1), g.Judge(at(20), items(1), 1), name)
	}
}

func TestAHoldOutlastsAPartialRepair(t *testing.T) {
	g := newGuard()
	g.Judge(at(0), items(20), 20)
	g.Judge(at(10), items(20), 20)
	id := g.Hold().ID
	g.Interrupt()
	require.Empty(t, g.Judge(at(20), items(2), 20))
	require.Equal(t, id, g.Hold().ID)
	require.Equal(t, 2, g.Hold().Count)

	g.Release()
	require.ElementsMatch(t, items(2), g.Judge(at(21), items(20), 20), "the release covers only what was held")
	require.Empty(t, g.Judge(at(22), nil, 20))
	require.Nil(t, g.Hold())
}

func TestRemovalsOneByOneAreCountedTogether(t *testing.T) {
	g := newGuard()
	g.Grace, g.Quiet = 2*time.Second, 2*time.Second
	for second := range 18 {
		require.Empty(t, g.Judge(at(second), items(min(second+1, 15)), 15))
	}
	require.Equal(t, 15, g.Hold().Count)
}

func TestASlowLoopIsStoppedHalfWayButRenamingIsNot(t *testing.T) {
	for replaced, want := range map[bool]int{false: 20, true: 40} {
		g := &Guard{Limit: Limit{Count: 10, Percent: 50}, Memory: time.Hour}
		total, removed := 40, 0
		var dead []Item
		for second, item := range items(40) {
			dead = append(dead, item)
			g.Judge(at(second), dead, total)
			if due := g.Judge(at(second), dead, total); len(due) > 0 {
				dead = nil
				if removed += len(due); !replaced {
					total -= len(due)
				}
			}
		}
		require.Equal(t, want, removed)
	}
}

func TestAHoldIsNamedByItsItemsAlone(t *testing.T) {
	id := func(dead []Item) string {
		g := newGuard()
		g.Judge(at(0), dead, len(dead))
		g.Judge(at(10), dead, len(dead))
		return g.Hold().ID
	}
	shuffled := items(20)
	rand.New(rand.NewPCG(1, 2)).Shuffle(20, func(i, j int) { shuffled[i], shuffled[j] = shuffled[j], shuffled[i] })
	require.Equal(t, id(items(20)), id(shuffled))
	shuffled[0].Version++
	require.NotEqual(t, id(items(20)), id(shuffled))
}
